"""Reads every trace of a period from Jaeger's v3 query API.

That API has no pages: a search gives at most `searchDepth` traces, in an order that depends on the storage,
and does not say whether there were more. So a search that comes back full is repeated on two parts of its
period, until no answer is full.
"""

from __future__ import annotations

import re
import time
from collections.abc import Container, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

import msgspec

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.settings import without_credentials
from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.wording import counted, file_name, listed, visible
from otel_claude_agent.importers import otlp_json
from otel_claude_agent.importers.json_values import DAMAGE

if TYPE_CHECKING:
    import requests

SEARCH_DEPTH = 100
"""Traces in one answer. It is Jaeger's default, so a server that ignores our depth is still read in full."""
MAX_SEARCH_DEPTH = 102_400
"""The depth grows only for traces that start in one millisecond, as the results of a batch may."""
_TIMEOUT_SECONDS = (5, 120)
"""To connect, and then to wait for each part of an answer."""
_DAY_MS = 86_400_000
_LONGEST_SEARCH_MS = 90 * _DAY_MS
"""OpenSearch is given the name of each day's index in a request line, which holds about 150 of them."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BEFORE_CLAUDE_MS = int(datetime(2023, 1, 1, tzinfo=UTC).timestamp()) * 1000
_PAGE_OF_THE_UI_OR_API = re.compile(r"/(search|trace/\w+|api(/.*)?)?/?$")
_START_OF_AN_ANSWER = re.compile(rb'\W*(result"\s*:\s*\{\s*"resourceSpans|data)"\s*:\s*\[')
_LEAST_USUAL_LIMIT = 20
"""Jaeger's UI asks for 20 traces and its API gives 100. A limit that a person types is round too."""


class JaegerQuery(NamedTuple):
    """Which traces to read: those with a span of one of the services that starts in the period."""

    services: Sequence[str] = ()
    since_ns: int | None = None
    until_ns: int | None = None


NO_QUERY = JaegerQuery()


class _Search(NamedTuple):
    """One request. Its times are in milliseconds, since OpenSearch tells no finer ones apart."""

    service: str
    start_ms: int
    end_ms: int
    depth: int


class _Services(msgspec.Struct):
    services: list[str] | None


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def source_name(source: str) -> str:
    """A path or a URL as it may be shown, which is without a password."""
    return file_name(without_credentials(source) if is_url(source) else source)


def is_an_answer(start_of_file: bytes) -> bool:
    """Whether a file holds what Jaeger answered to a search."""
    return bool(_START_OF_AN_ANSWER.match(start_of_file))


def looks_like_a_limit(trace_count: int) -> bool:
    """Whether an answer with that many traces may have been cut short."""
    return trace_count >= _LEAST_USUAL_LIMIT and trace_count % 10 == 0


class Jaeger:
    """The query service at a URL, which is that of its UI. The URL may hold a user and a password."""

    def __init__(self, url: str) -> None:
        import requests

        try:
            parts = urlsplit(url)
        except ValueError:
            raise InputError("the address of Jaeger is not a valid URL") from None
        base_path = _PAGE_OF_THE_UI_OR_API.sub("", parts.path, count=1)
        self._url = parts._replace(path=base_path, query="", fragment="").geturl()
        self._session = requests.Session()
        self.address = source_name(self._url)
        self.sent_damaged_spans = False

    def steps(self, query: JaegerQuery, left_out: Container[str] = ()) -> Iterator[Step]:
        """The spans of each trace once, without the attributes in `left_out`."""
        read_traces: set[str] = set()
        with self._session:
            self._check(query.services)
            for steps in self._answers(query, left_out):
                yield from (step for step in steps if step.trace_id not in read_traces)
                read_traces.update(step.trace_id for step in steps)
        if not read_traces:
            period = "" if query.since_ns is None and query.until_ns is None else " in that period"
            raise InputError(f"Jaeger at {self.address} has no trace of {_named(query.services)}{period}")

    def _answers(self, query: JaegerQuery, left_out: Container[str]) -> Iterator[list[Step]]:
        """Together they hold every trace, and some traces several times."""
        searches = [search for service in query.services for search in _first_searches(service, query)]
        while searches:
            search = searches.pop()
            steps = self._search(search, left_out)
            yield steps
            if len({step.trace_id for step in steps}) >= search.depth:
                searches.extend(_in_place_of_full(search, steps))

    def _check(self, services: Sequence[str]) -> None:
        response = self._get("services", {})
        try:
            known = sorted(msgspec.json.decode(response.content, type=_Services).services or ())
        except msgspec.DecodeError:
            raise self._not_jaeger() from None
        there_are = f"it has {_named(known)}" if known else "it has no traces at all"
        if not services:
            raise InputError(f"say with --service NAME what to read from {self.address}: {there_are}")
        unknown = [service for service in services if service not in known]
        if unknown:
            raise InputError(f"Jaeger at {self.address} knows no service {_named(unknown)}: {there_are}")

    def _search(self, search: _Search, left_out: Container[str]) -> list[Step]:
        # Older releases know only the names in snake case, which newer ones call deprecated.
        parameters: dict[str, str] = {}
        for old_name, new_name, value in (
            ("service_name", "serviceName", search.service),
            ("start_time_min", "startTimeMin", _rfc_3339(search.start_ms)),
            ("start_time_max", "startTimeMax", _rfc_3339(search.end_ms)),
            ("num_traces", "searchDepth", str(search.depth)),
        ):
            parameters |= {f"query.{old_name}": value, f"query.{new_name}": value}
        response = self._get("traces", parameters)
        if response.status_code == 404:  # No trace matches.
            return []
        try:
            decoded = list(otlp_json.steps_of(response.content, left_out))
        except DAMAGE:
            raise self._not_jaeger() from None
        steps = [step for step in decoded if step is not None]
        self.sent_damaged_spans |= len(steps) < len(decoded)
        return steps

    def _get(self, path: str, parameters: dict[str, str]) -> requests.Response:
        """An answer with status 200 or 404."""
        import requests

        from otel_claude_agent.core.root_cause import root_cause

        try:
            response = self._session.get(
                f"{self._url}/api/v3/{path}",
                params=parameters,
                timeout=_TIMEOUT_SECONDS,
                allow_redirects=False,
            )
        except requests.RequestException as error:
            raise InputError(f"cannot reach Jaeger at {self.address}: {visible(root_cause(error))}") from None
        if response.status_code in (200, 404):
            return response
        raise InputError(f"Jaeger at {self.address} refused the query: {_refusal(response)}")

    def _not_jaeger(self) -> InputError:
        return InputError(
            f"{self.address} does not answer as Jaeger's v3 query API does: "
            "give the address of its UI, such as http://localhost:16686"
        )


def _first_searches(service: str, query: JaegerQuery) -> Iterator[_Search]:
    latest_ms = time.time_ns() // 10**6 + _DAY_MS  # The traced machine's clock may be ahead of ours.
    start_ms = max((query.since_ns or 0) // 10**6, _BEFORE_CLAUDE_MS)
    end_ms = latest_ms if query.until_ns is None else min(query.until_ns // 10**6 + 1, latest_ms)
    for part_ms in range(start_ms, end_ms, _LONGEST_SEARCH_MS):
        yield _Search(service, part_ms, min(part_ms + _LONGEST_SEARCH_MS, end_ms), SEARCH_DEPTH)


def _in_place_of_full(search: _Search, steps: list[Step]) -> list[_Search]:
    """The searches that cover the period of one that came back full."""
    latest_starts: dict[str, int] = {}
    for step in steps:
        start_ms = step.start_ns // 10**6
        if search.start_ms < start_ms < search.end_ms:
            latest_starts[step.trace_id] = max(start_ms, latest_starts.get(step.trace_id, 0))
    if latest_starts:
        # Most storages give the newest traces. The later part then has 3/4 of these, and is not full.
        middle_ms = sorted(latest_starts.values())[len(latest_starts) // 4]
        return [search._replace(end_ms=middle_ms), search._replace(start_ms=middle_ms)]
    if search.depth >= MAX_SEARCH_DEPTH:
        raise InputError(f"Jaeger has more than {counted(search.depth, 'trace')} of one millisecond")
    return [search._replace(depth=4 * search.depth)]


def _refusal(response: requests.Response) -> str:
    status = f"{response.status_code} {visible(response.reason or '')}".strip()
    if response.status_code in (401, 403):
        return f"{status}. A user and a password go into the URL, as in https://user:password@host"
    if response.is_redirect:
        return f"{status}, to {visible(without_credentials(response.headers['location']), 200)}"
    try:
        return f"{status}: {visible(response.json()['error']['message'], 200)}"
    except (ValueError, LookupError, TypeError):
        return status


def _rfc_3339(time_ms: int) -> str:
    return (_EPOCH + timedelta(milliseconds=time_ms)).isoformat()


def _named(services: Sequence[str]) -> str:
    return listed([visible(service) for service in services])
