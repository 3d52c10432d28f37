"""A report as one HTML file that fetches nothing."""

from otel_claude_agent.render.page.document import page

__all__ = ["page"]
