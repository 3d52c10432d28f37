"""An environment in which a program can reach neither a real API nor your settings."""

import os

DUMMY_KEY = "scripted-key"
_HARMLESS = ("PATH", "LANG", "LC_ALL", "TMPDIR", "TEMP", "TMP", "SYSTEMROOT")


def clean_environment(home: str | os.PathLike[str], base_url: str, **extra: str) -> dict[str, str]:
    """Variables for a subprocess that talks to the scripted API at `base_url`, with `home` as its HOME."""
    return {
        **{name: os.environ[name] for name in _HARMLESS if name in os.environ},
        "HOME": os.fspath(home),
        "ANTHROPIC_API_KEY": DUMMY_KEY,
        "ANTHROPIC_BASE_URL": base_url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        **extra,
    }
