"""The CPU that tracing adds to a call to Claude: ours beside its peers'."""
