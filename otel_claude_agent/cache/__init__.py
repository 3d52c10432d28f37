"""Why the prompt cache missed."""
