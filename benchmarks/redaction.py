"""Masking on hostile text: the time per megabyte has to stay level as the text grows.

python -m benchmarks.redaction
"""

import time

from otel_claude_agent.spans.secrets_in_text import mask_text

UNITS = (
    *("plain words ", "sk-", "eyJ", "eyJaaaaaaaaa.", "ghp_", "_", "Bearer ", "-", "--a", ":", "=", "://@"),
    *(
        "://a:",
        "://a:a:a:a:a",
        "-" * 30 + "a",
        "  :",
        "password=",
        'token:"',
        'token:\\"\\',
        "token= ",
        "-----BEGIN PRIVATE KEY",
        ";base64,",
    ),
    *(
        "mysql -x ",
        "mysql -p'",
        "curl -u ",
        "curl -u a",
        " -uuuuuuuu curl",
        'zip -P\\"',
        "4",
        "4111 ",
        "123-45-",
    ),
)
MEGABYTES = (0.1, 1, 4)


def milliseconds_per_megabyte(unit: str, megabytes: float) -> float:
    text = unit * int(megabytes * 1e6 / len(unit)) + " @"
    started = time.process_time()
    mask_text(text)
    return (time.process_time() - started) * 1000 / megabytes


def main() -> None:
    print("| Repeated text | " + " | ".join(f"{size} MB" for size in MEGABYTES) + " |")
    print("| --- |" + " --: |" * len(MEGABYTES))
    for unit in UNITS:
        times = (milliseconds_per_megabyte(unit, size) for size in MEGABYTES)
        print(f"| `{unit}` | " + " | ".join(f"{each:.0f} ms/MB" for each in times) + " |")


if __name__ == "__main__":
    main()
