"""Transcripts of real sessions, from CLI 1.0.24 to 2.1.114, whose text is filler."""

import tarfile

import pytest

from tests.support.recorded import RECORDINGS, needs_recordings

ARCHIVE = RECORDINGS.with_name("transcripts.tar.gz")

pytestmark = needs_recordings


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


def test_the_total_is_what_ccusage_finds_and_nearly_all_of_it_has_a_part(folder, report):
    found = report(folder)
    summary, parts = found["summary"], found["parts"]
    assert (summary["modelCalls"], round(summary["costUsd"], 2), found["warnings"]) == (1077, 36.23, [])
    assert sum(part["costUsd"] for part in parts) == pytest.approx(summary["costUsd"])
    assert min(part["costUsd"] for part in parts) >= 0
    assert sum(part["costUsd"] for part in parts if part["kind"] == "unknown") < 0.05 * summary["costUsd"]
    assert found["cache"]["lifetimes"]["cheaper"] == "5m"


def test_the_page_is_made(folder, cli, tmp_path):
    assert cli("report", folder / "projects" / "project-6", "--html", tmp_path / "page.html").status == 0
    assert "System prompt and tools" in (tmp_path / "page.html").read_text()
