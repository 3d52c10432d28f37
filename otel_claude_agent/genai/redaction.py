"""Mask secrets by the name of their key and by their shape. Best effort, in linear time."""

import functools
import re

MASK = "***"

_SECRET_WORDS = (
    r"pass(?:word|wd|phrase)|pwd|secret|token|credentials?|authorization|cookie"
    r"|(?:api|access|private|secret|signing|encryption|account|license)[-_ ]?key"
)
_SECRET_KEY = re.compile(rf"(?:{_SECRET_WORDS})$|password|secret(?!ar)|^(?:auth|pass|jwt|otp|bearer)$")
_SECRET_KEY_BEFORE = re.compile(rf"""(?:{_SECRET_WORDS})\\?["']?[ ]?\Z""", re.IGNORECASE)
_LONGEST_KEY = 20
_SEPARATOR = re.compile(r"[:=]")
_VALUE = re.compile(
    r"""=?[ \t]{0,8}+(?:\\"((?:[^"\\\n]|\\[^"])++)|"((?:[^"\\\n]|\\.)++)|'([^'\n]++)"""
    r"""|(?:(?:Bearer|Basic|Token)[ ])?([^\s"'&{\[\\][^\s"'&]*+))"""
)
_TOKEN = "[A-Za-z0-9_-]"


def _prefixed(prefix: str, rest: str) -> tuple[str, re.Pattern[str], str]:
    # The prefix leads and the word boundary looks back, which lets the engine skip to each candidate.
    starts_word = rf"(?:(?<![A-Za-z0-9]{prefix})|(?<=\\[nrt]{prefix})|(?<=%..{prefix}))"
    return prefix, re.compile(prefix + starts_word + rest), MASK


# Each pattern runs only on text that holds its cue. None can fail after a long match, so none is quadratic.
_SHAPES = (
    (
        "PRIVATE KEY",
        re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?s:.*?)(?:-----END [A-Z ]{1,40}-----|\Z)"),
        MASK,
    ),
    _prefixed("sk-", f"{_TOKEN}{{16,}}"),
    _prefixed("xox", f"[abeprs]-{_TOKEN}{{10,}}"),
    _prefixed("glpat-", f"{_TOKEN}{{16,}}"),
    _prefixed("AIza", f"{_TOKEN}{{30,}}"),
    _prefixed("eyJ", rf"{_TOKEN}{{8,}}(?:\.{_TOKEN}+){{0,4}}"),
    ("IA", re.compile(r"A[KS]IA[A-Z0-9]{16}"), MASK),
    (
        "_",
        re.compile(r"(?:gh[oprsu]|github_pat|[rs]k_(?:live|test)|whsec|hf|npm)_[A-Za-z0-9]{16}\w*"),
        MASK,
    ),
    ("earer ", re.compile(r"earer (?<=[Bb]earer )(?![a-z]{1,19}\b)[\w.~+/=-]{8,}"), f"earer {MASK}"),
    ("@", re.compile(r"(://[^\s/:@]{0,256}+:)[^\s/]{1,256}@"), rf"\1{MASK}@"),
    ("--", re.compile(rf"(--[a-z-]{{0,20}}?(?:{_SECRET_WORDS}) )(?!-)\S+"), rf"\1{MASK}"),
    (";", re.compile(r";base64,[A-Za-z0-9+/=]{64,}"), ";base64,…"),
)


@functools.lru_cache(maxsize=4096)
def is_secret_key(key: str) -> bool:
    return _SECRET_KEY.search(key.lower()) is not None


def mask_text(text: str) -> str:
    for cue, pattern, replacement in _SHAPES:
        if cue in text:
            text = pattern.sub(replacement, text)
    return _mask_assignments(text) if ":" in text or "=" in text else text


def _mask_assignments(text: str) -> str:
    """`password=x` and `"api_key": "x"`, as found in commands, URLs, headers and JSON."""
    pieces: list[str] = []
    copied = 0
    for separator in _SEPARATOR.finditer(text):
        at = separator.start()
        if at < copied or not _SECRET_KEY_BEFORE.search(text, max(0, at - _LONGEST_KEY), at):
            continue
        if (value := _VALUE.match(text, at + 1)) and value.lastindex:
            pieces += (text[copied : value.start(value.lastindex)], MASK)
            copied = value.end()
    return "".join(pieces) + text[copied:]
