"""Spans to events, summaries, trees, reports and comparisons. No I/O."""
