"""Where spans go: providers and destinations."""

EXIT_SECONDS = 2.2
"""How long delivery goes on at an exit. The rest of the promised 2.5 seconds is for the summary."""
