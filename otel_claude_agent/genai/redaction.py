"""Mask secrets by the name of their key and by their shape. Best effort, in linear time."""

import functools
import re

MASK = "***"

_KINDS_OF_KEY = ("api", "access", "private", "secret", "signing", "encryption", "account", "license")
_SECRET_WORDS = (
    *("password", "passwd", "passphrase", "pwd", "secret", "token"),
    *("credential", "credentials", "authorization", "cookie"),
    *(f"{kind}{joint}key" for kind in _KINDS_OF_KEY for joint in ("", "_", "-", " ")),
)
_SECRET_NAMES = ("auth", "pass", "jwt", "otp", "bearer")
_ALSO_IN_PROSE = (" key", " token", " secret", " credentials")
_LONGEST_KEY = 20
_VALUE = (
    r"""=?[ \t]{0,8}+(?:\\"((?:[^"\\\n]|\\[^"])++)|"((?:[^"\\\n]|\\.)++)|'([^'\n]++)"""
    r"""|(?:(?:Bearer|Basic|Token)[ ])?([^\s"'&{\[\\][^\s"'&]*+))"""
)
_TOKEN = "[A-Za-z0-9_-]"
_UNDERSCORED = ("gh[oprsu]", "github_pat", "[rs]k_live", "[rs]k_test", "whsec", "hf", "npm")

_compiled = functools.cache(re.compile)


def _prefixed(prefix: str, rest: str) -> tuple[str, str]:
    # The prefix leads and the word boundary looks back, which lets the engine skip to each candidate.
    starts_word = rf"(?:(?<![A-Za-z0-9]{prefix})|(?<=\\[nrt]{prefix})|(?<=%..{prefix}))"
    return prefix + starts_word + rest, MASK


# Patterns run only on text in which their cue is found. A cue begins with its rarest character, since
# looking for one character is the quickest search. No pattern can fail after a long match, so none is
# quadratic.
_SHAPES = {
    "-(?:----B|(?<=sk-)|(?<=xox.-)|(?<=glpat-))": [
        (r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?s:.*?)(?:-----END [A-Z ]{1,40}-----|\Z)", MASK),
        _prefixed("sk-", f"{_TOKEN}{{16,}}"),
        _prefixed("xox", f"[abeprs]-{_TOKEN}{{10,}}"),
        _prefixed("glpat-", f"{_TOKEN}{{16,}}"),
    ],
    "Iza": [_prefixed("AIza", f"{_TOKEN}{{30,}}")],
    "J(?<=eyJ)": [_prefixed("eyJ", rf"{_TOKEN}{{8,}}(?:\.{_TOKEN}+){{0,4}}")],
    "IA": [(r"A[KS]IA[A-Z0-9]{16}", MASK)],
    "_[A-Za-z0-9]{16}": [
        (rf"_(?=[A-Za-z0-9]{{16}})(?:{'|'.join(f'(?<={each}_)' for each in _UNDERSCORED)})\w+", f"_{MASK}")
    ],
    "Bearer ": [(r"Bearer (?![a-z]{1,19}\b)[\w.~+/=-]{8,}", f"Bearer {MASK}")],
    "@": [(r"(://[^\s/:@]{0,256}+:)[^\s/]{1,256}@", rf"\1{MASK}@")],
    "--[a-z]": [(rf"(--[a-z-]{{0,20}}?(?:{'|'.join(_SECRET_WORDS)}) )(?!-)\S+", rf"\1{MASK}")],
    ";base64,": [(r";base64,[A-Za-z0-9+/=]{64,}", ";base64,…")],
}
_CUES = [(cue[0], cue) for cue in _SHAPES]

_KEY_END = f"(?i:{'|'.join(sorted({word[-3:] for word in _SECRET_WORDS}))})"
_CLOSER = r"""[\\"' ]"""
_AFTER_LIKELY_KEY = f"(?:(?<={_KEY_END}.)|(?<={_KEY_END}{_CLOSER}.)|(?<={_CLOSER}{{2}}.))"
_SEPARATORS = [(separator, separator + _AFTER_LIKELY_KEY) for separator in ":="]


@functools.lru_cache(maxsize=4096)
def is_secret_key(key: str) -> bool:
    key = key.lower()
    has_word = "password" in key or "secret" in key.replace("secretar", "")
    return has_word or key.endswith(_SECRET_WORDS) or key in _SECRET_NAMES


def mask_text(text: str) -> str:
    for character, cue in _CUES:
        if character in text and _compiled(cue).search(text):
            for pattern, replacement in _SHAPES[cue]:
                text = _compiled(pattern).sub(replacement, text)
    for character, separator in _SEPARATORS:
        if character in text and (first := _compiled(separator).search(text)):
            text = _mask_assignments(text, first)
    return text


def _mask_assignments(text: str, first_separator: re.Match[str]) -> str:
    """`password=x` and `"api_key": "x"`, as found in commands, URLs, headers and JSON."""
    pieces: list[str] = []
    copied, after = 0, first_separator.start()
    while separator := first_separator.re.search(text, after):
        after = separator.end()
        key = text[max(0, after - _LONGEST_KEY) : after - 1].rstrip("\\\"' ").lower()
        if not key.endswith(_SECRET_WORDS) or (key.endswith(_ALSO_IN_PROSE) and _is_prose(text, after - 1)):
            continue
        if (value := _compiled(_VALUE).match(text, after)) and value.lastindex:
            pieces += (text[copied : value.start(value.lastindex)], MASK)
            copied = after = value.end()
    return "".join(pieces) + text[copied:] if pieces else text


def _is_prose(text: str, separator: int) -> bool:
    """As in `no API key: set one first`."""
    return _compiled(r": [a-z]{1,10} [A-Za-z]").match(text, separator) is not None
