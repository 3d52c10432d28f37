"""`python -m otel_claude_agent`, which is the `otel-claude` command."""

from otel_claude_agent.cli.main import main

main()
