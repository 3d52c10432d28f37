"""What the page opens on, for template.html. Scripts draw the totals and charts, which follow the filter."""

from __future__ import annotations

from otel_claude_agent.analysis.report import Report
from otel_claude_agent.render import on_call, tables
from otel_claude_agent.render.fixes import auto_cache_sentence
from otel_claude_agent.render.page import leads
from otel_claude_agent.render.page.palette import Palette
from otel_claude_agent.render.page.rankings import Rankings
from otel_claude_agent.render.what_ifs import WHAT_IFS_HEADING


class Overview:
    """The lists, tables and sentences of a whole run."""

    def __init__(self, report: Report, palette: Palette, top: int) -> None:
        self.alerts = leads.alerts(report)
        self.fixes = leads.fixes(report)
        self.outcome = tables.fixes_outcome(report)
        self.auto_cache = auto_cache_sentence(report)
        self.what_ifs = leads.what_ifs(report)
        self.what_ifs_heading = WHAT_IFS_HEADING
        self.findings = leads.findings(report)
        self.cache = tables.cache_sentences(report)
        self.time = on_call.time_shares(report.time.total)
        self.time_remarks = on_call.time_sentences(report.time)[1:]
        self.tables = Rankings(report, palette, top)
