"""The life of a call: its owner, its start and its end, and who hears of it."""
