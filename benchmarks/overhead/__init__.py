"""The CPU that tracing adds to a call of the anthropic SDK: ours beside its peers'."""
