import re


def plain(names):
    """A span's name or a tree, less the name that a main agent gets from its caller or its model."""
    return re.sub(
        r"invoke_agent (\w+\.\w+|test_\w+|agents|support|app|claude-[\w-]+)$",
        "invoke_agent",
        names,
        flags=re.MULTILINE,
    )
