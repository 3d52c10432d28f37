"""Nothing silly is offered for traffic that the real API answered, or for real Claude Code sessions."""

import json
import tarfile

from otel_claude_agent.analysis.fixes import search_fixes
from otel_claude_agent.analysis.what_ifs.fixed_bill import FixedBill
from otel_claude_agent.analysis.what_ifs.search import find_what_ifs
from tests.support.recorded import RECORDINGS, books_of, needs_recordings, recordings

pytestmark = needs_recordings


def test_the_recordings_get_none():
    for (_, path), calls in recordings().items():
        books = books_of(calls, whole_usage=True)
        for call, (_, body, *_) in zip(books.calls, calls, strict=True):
            call.provider, call.messages = "anthropic", len(body["messages"])
            call.is_streamed, call.request_fingerprint = bool(body.get("stream")), hash(json.dumps(body))
        bill = books.bill()
        assert [each.advice for each in find_what_ifs(FixedBill(bill, search_fixes(bill)), set)] == [], path


def test_the_transcripts_get_none_and_are_not_called_healthy(tmp_path, report):
    with tarfile.open(RECORDINGS.with_name("transcripts.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    found = report(tmp_path)
    assert (found["whatIfs"], found["nothingToFix"], found["paidFailures"]) == ([], False, None)
    assert found["coverage"]["unjudgedCalls"]["transcript"] > 1000
