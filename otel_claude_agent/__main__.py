from otel_claude_agent.cli.main import main

main()
