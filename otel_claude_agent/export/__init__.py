"""Where spans go: providers, the console and files."""
