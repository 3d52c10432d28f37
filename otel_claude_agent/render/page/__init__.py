"""A report as one HTML file that fetches nothing.

- `document.py` puts the file together from `template.html`, `styles/` and `scripts/`.
- `overview.py` has what the template shows, with its `rankings.py` (tables) and `leads.py` (fixes, findings).
- `rows.py` has the types of the data that the scripts read. `steps.py` fills them for the list, and
  `details.py` for a step's panel, with `prompts.py` and `content.py`. `stores.py` keeps each value once.
- `filters.py` says what each step can be filtered by, and makes the addresses that set a filter.
- `palette.py` gives each part of the bill its colour.
"""

from otel_claude_agent.render.page.document import page

__all__ = ["page"]
