"""Finds secrets by their shape and by their names, and masks them in text."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

MASK = "***"

_KINDS_OF_KEY = ("api", "access", "private", "secret", "signing", "encryption", "account", "license")
_KINDS_OF_NUMBER = ("card", "cc", "account", "routing", "passport", "social security")
_PHRASES = (
    *(f"{kind} key" for kind in _KINDS_OF_KEY),
    *(f"{kind} number" for kind in _KINDS_OF_NUMBER),
    *("credit card", "security code", "tax id", "national id"),
)
_SECRET_WORDS = (
    *("password", "passwd", "passphrase", "pwd", "secret", "token"),
    *("credential", "credentials", "authorization", "cookie", "ssn", "cvv", "cvc"),
    *(phrase.replace(" ", joint) for phrase in _PHRASES for joint in ("", "_", "-", " ")),
)
_SECRET_NAMES = ("auth", "pass", "jwt", "otp", "bearer", "pin", "iban")
_NO_SECRET = re.compile(
    r"(?:^|[^a-z])(?:(?:next|prev|previous)[_-]?)?"
    r"(?:page|paging|pagination|continuation|cursor|skip|starting|sync|next|first|per|per_output)[_-]?token$"
)
"""Paging cursors, and measures such as `time_to_first_token`."""
_ALSO_IN_PROSE = (" key", " token", " secret", " credentials")
_LONGEST_KEY = 30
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
    "I(?:za|A)": [_prefixed("AIza", f"{_TOKEN}{{30,}}"), (r"A[KS]IA[A-Z0-9]{16}", MASK)],
    "J(?<=eyJ)": [_prefixed("eyJ", rf"{_TOKEN}{{8,}}(?:\.{_TOKEN}+){{0,4}}")],
    "_[A-Za-z0-9]{16}": [
        (rf"_(?=[A-Za-z0-9]{{16}})(?:{'|'.join(f'(?<={each}_)' for each in _UNDERSCORED)})\w+", f"_{MASK}")
    ],
    "Bearer ": [(r"Bearer (?![a-z]{1,19}\b)[\w.~+/=-]{8,}", f"Bearer {MASK}")],
    "@": [(r"(://[^\s/:@]{0,256}+:)[^\s/]{1,256}@", rf"\1{MASK}@")],
    "--[a-z]": [
        (rf"(--(?=[a-z_-]{{3,44}}+ )[a-z-]{{0,20}}?(?:{'|'.join(_SECRET_WORDS)}) )(?!-)\S+", rf"\1{MASK}")
    ],
    "=(?:(?<=[?&]sig=)|(?<=[?&]key=)|(?<=ignature=))": [
        (r"([?&](?:sig|key|(?:X-\w{1,8}-)?[Ss]ignature)=)[\w%+/=.~-]{16,}", rf"\1{MASK}")
    ],
    ";base64,": [(r";base64,[A-Za-z0-9+/=]{64,}", ";base64,…")],
}
_CUES = [(cue[0], cue) for cue in _SHAPES]

# A short option holds a password only for certain programs. Each option here ends where its secret begins.
_PASSWORD_OPTIONS = {
    ("mysql", "mariadb", "7z"): "(?P<quote>')?-p",
    ("curl",): r"""(?:-[A-Za-z]{0,8}?[uU]|--user|--proxy-user)[ =]?(?P<quote>\\?["'])?[^\s:"']{0,256}+:""",
    ("sshpass",): r"-p(?<=sshpass -p) ?",
    (" login", "mongo"): "-p ",
    ("redis-cli",): "-a ",
    ("sqlcmd", "zip"): "-P ?",
    ("ldap",): "-w ?",
}
_REST_OF_COMMAND = r"""(?:[^\n;|&'"\\]++|\\(?s:.)|'[^'\n]*+'?|"[^"\n]*+"?)*+"""
_ARGUMENT = r"""(?:'[^'\n]++'|"[^"\n]++"|\\"[^"\n]++"|(?:[^\s"'\\]|\\[^\s"n])++)"""
_QUOTED = r"(?:(?!(?P=quote)).)++"
_OPTION_CUE = r"-(?<=[ ']-)[A-Za-z-]"

_CARD = (
    r"[2-6](?<!\w.)(?<!\w[.-].)\d{3}"
    r"(?:\d{9,15}|([ -])\d{4}\1\d{4}\1\d{4}|([ -])\d{6}\2\d{4,5})(?!\w|[.-]\d)"
)
_CARD_ISSUER = r"4|5[1-5]|2[2-7]|3[04-8]|6(?:011|[245])"
_SOCIAL_SECURITY_NUMBER = r"\d(?<![\w-].)\d\d-\d\d-\d{4}(?![\w-])"
_AS_OUTLINE = bytes.maketrans(b"123456789 ", b"000000000-")
_CARD_OUTLINES = (b"0" * 13, b"0000-0000-0000-0000", b"0000-000000-0000")
_SOCIAL_SECURITY_OUTLINE = b"000-00-0000"


def _after_secret_word(gap: str) -> str:
    """Matches behind a separator that follows the end of a secret word and then `gap`.

    Three letters rule out most keys quickly. Five rule out most of the rest, such as `order_id`.
    """

    def after(words: Iterable[str]) -> str:
        return f"(?<=(?i:{'|'.join(sorted(set(words)))}){gap}.)"

    last_three = after(word[-3:] for word in _SECRET_WORDS)
    last_five = after(word[-5:] for word in _SECRET_WORDS if len(word) >= 5)
    short_word = after(word[-3:] for word in _SECRET_WORDS if len(word) < 5)
    return f"{last_three}(?:{last_five}|{short_word})"


_CLOSER = r"""[\\"' ]"""
_AFTER_LIKELY_KEY = f"(?:{_after_secret_word('')}|{_after_secret_word(_CLOSER)}|(?<={_CLOSER}{{2}}.))"
_SEPARATORS = [(separator, separator + _AFTER_LIKELY_KEY) for separator in ":="]


@functools.lru_cache(maxsize=4096)
def is_secret_key(key: str) -> bool:
    """Whether a value under this name is a secret."""
    key = key.lower()
    has_word = "password" in key or "secret" in key.replace("secretar", "")
    return has_word or _ends_in_secret_word(key) or key.rpartition(".")[2] in _SECRET_NAMES


def _ends_in_secret_word(key: str) -> bool:
    return key.endswith(_SECRET_WORDS) and not _NO_SECRET.search(key)


def mask_text(text: str) -> str:
    """The text with `***` in place of each secret that can be recognised in it."""
    for character, cue in _CUES:
        if character in text and _compiled(cue).search(text):
            for pattern, replacement in _SHAPES[cue]:
                text = _compiled(pattern).sub(replacement, text)
    if "-" in text and _compiled(_OPTION_CUE).search(text):
        text = _mask_password_options(text)
    if len(text) >= len(_SOCIAL_SECURITY_OUTLINE):
        # Looking for a number's outline is far quicker than trying its pattern at every digit.
        outline = text.encode(errors="ignore").translate(_AS_OUTLINE)
        if any(map(outline.__contains__, _CARD_OUTLINES)):
            text = _mask_cards(text)
        if _SOCIAL_SECURITY_OUTLINE in outline:
            text = _compiled(_SOCIAL_SECURITY_NUMBER).sub(MASK, text)
    for character, separator in _SEPARATORS:
        if character in text and (first := _compiled(separator).search(text)):
            text = _mask_assignments(text, first)
    return text


def _mask_password_options(text: str) -> str:
    """`mysql -pSECRET` and `curl -u user:secret`. Each command is read once, up to its end."""
    for programs, option in _PASSWORD_OPTIONS.items():
        for program in programs:
            if program in text:
                # Where the option has opened a quote, the secret runs to the end of that.
                argument = rf"(?(quote){_QUOTED}|{_ARGUMENT})" if "<quote>" in option else _ARGUMENT
                secret = _compiled(rf"(?<= )({option}){argument}")
                text = _compiled(program + _REST_OF_COMMAND).sub(functools.partial(_mask_in, secret), text)
    return text


def _mask_in(secret: re.Pattern[str], command: re.Match[str]) -> str:
    return secret.sub(rf"\1{MASK}", command[0])


def _mask_cards(text: str) -> str:
    pieces: list[str] = []
    copied = after = 0
    while number := _compiled(_CARD).search(text, after):
        # A card may begin at the second group of what is none.
        after = number.start() + 1
        if is_card(number[0]):
            pieces += (text[copied : number.start()], MASK)
            copied = after = number.end()
    return "".join(pieces) + text[copied:]


def is_card(number: str) -> bool:
    """It starts as an issuer's does, and passes the Luhn check."""
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    checksum = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return checksum % 10 == 0 and _compiled(_CARD_ISSUER).match(number) is not None


def _mask_assignments(text: str, first_separator: re.Match[str]) -> str:
    """`password=x` and `"api_key": "x"`, as found in commands, URLs, headers and JSON."""
    pieces: list[str] = []
    copied, after = 0, first_separator.start()
    while separator := first_separator.re.search(text, after):
        after = separator.end()
        key = text[max(0, after - _LONGEST_KEY) : after - 1].rstrip("\\\"' ").lower()
        if not _ends_in_secret_word(key) or (key.endswith(_ALSO_IN_PROSE) and _is_prose(text, after - 1)):
            continue
        if (value := _compiled(_VALUE).match(text, after)) and value.lastindex:
            pieces += (text[copied : value.start(value.lastindex)], MASK)
            copied = after = value.end()
    return "".join(pieces) + text[copied:] if pieces else text


def _is_prose(text: str, separator: int) -> bool:
    """As in `no API key: set one first`."""
    return _compiled(r": [a-z]{1,10} [A-Za-z]").match(text, separator) is not None
