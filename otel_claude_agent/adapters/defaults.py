"""What an adapter uses unless it is told otherwise."""

MODEL = "claude-sonnet-5-6"
MAX_TOKENS = 32_000
TIMEOUT_SECONDS = 600.0
MAX_RETRIES = 2
MAX_TURNS = 50
"""Model calls in one tool loop."""
