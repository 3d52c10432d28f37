"""The `otel-claude` command, one file per subcommand."""
