"""Three days of a made-up service, as a saved run, in which three things go wrong.

It has three customers and two routes. Each request is a trace: a model call, a search, and another call.

- From the start of day 3, acme's calls on /rag go to Opus in place of Sonnet.
- From the start of day 3, the tool `search_docs` takes 12 seconds in place of 0.3.
- At 14:00 on day 2, globex sends a burst of requests, which runs into the limit on input tokens.
"""

import itertools
import json
import random
from datetime import datetime, timedelta

from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.spans import names
from otel_claude_agent.spans.usage import usage_of

SONNET, OPUS = "claude-sonnet-4-6", "claude-opus-4-6"
CUSTOMERS, ROUTES = ("acme", "globex", "initech"), ("/rag", "/chat")
DAYS = [datetime(2027, 1, day) for day in (1, 2, 3)]
"""In local time, as the commands' options are."""
BURST = DAYS[1] + timedelta(hours=14)
BURST_REQUESTS, RETRIED_REQUESTS, FAILED_REQUESTS = 40, 10, 2
INPUT_LIMIT = 400_000
RETRY_WAIT_SECONDS = 2


class Service:
    def __init__(self, seed=0):
        self.spans = []
        self._random = random.Random(seed)
        self._ids = itertools.count(1)
        self._prices = Prices()

    def three_days(self, *, healthy=False, every=timedelta(hours=2)):
        """Each customer asks each route once in `every`."""
        for day in DAYS:
            is_bad_day = day is DAYS[2] and not healthy
            for turn in range(timedelta(days=1) // every):
                for place, (customer, route) in enumerate(itertools.product(CUSTOMERS, ROUTES)):
                    start = day + every * (turn + (place + 0.5) / 6)
                    model = OPUS if is_bad_day and (customer, route) == ("acme", "/rag") else SONNET
                    self.request(start.timestamp(), customer, route, model, 12 if is_bad_day else 0.3)
        if not healthy:
            self._burst()
        return self

    def _burst(self):
        for number in range(BURST_REQUESTS):
            to_go = BURST_REQUESTS - number
            start = BURST.timestamp() + number
            retries = 2 if to_go <= RETRIED_REQUESTS else 0
            remaining = INPUT_LIMIT * (to_go - 1) // BURST_REQUESTS
            self.request(start, "globex", "/chat", SONNET, 0.3, retries, to_go <= FAILED_REQUESTS, remaining)

    def request(
        self,
        start,
        customer,
        route,
        model,
        search_seconds,
        retries=0,
        fails=False,
        remaining=INPUT_LIMIT - 5000,
    ):
        trace, root = f"{next(self._ids):032x}", f"{next(self._ids):016x}"
        shared = {names.LABEL_PREFIX + "customer": customer, names.RUN_ID: "service"}
        end = self._call(trace, root, start + 0.02, shared, route, model, remaining, retries, fails)
        if not fails:
            tool = {names.OPERATION: names.EXECUTE_TOOL, names.TOOL_NAME: "search_docs", **shared}
            searched = end + search_seconds * self._random.uniform(0.9, 1.1)
            self._span("execute_tool search_docs", trace, root, end, searched, tool)
            end = self._call(trace, root, searched, shared, route, model, remaining)
        server = {"spanId": root, "kind": 2}
        self._span(f"POST {route}", trace, None, start, end + 0.03, {"http.route": route}, **server)

    def _call(self, trace, parent, start, shared, route, model, remaining, retries=0, fails=False):
        limit = {
            "claude_agent.rate_limit.name": "input_tokens",
            "claude_agent.rate_limit.limit": INPUT_LIMIT,
            "claude_agent.rate_limit.remaining": remaining,
        }
        refusal = {names.STATUS_CODE: 429, names.ERROR_TYPE: "rate_limit_error"}
        retry = _pairs({**refusal, names.RETRY_DELAY_MS: RETRY_WAIT_SECONDS * 1000})
        events = [
            {
                "name": names.RETRY_EVENT,
                "timeUnixNano": _ns(start + n * RETRY_WAIT_SECONDS),
                "attributes": retry,
            }
            for n in range(retries)
        ]
        attributes = {
            names.OPERATION: names.CHAT,
            names.PROVIDER: "anthropic",
            names.REQUEST_MODEL: model,
            names.REQUEST_ID: f"req_{next(self._ids):06}",
            names.CODE_FILE: "service.py",
            names.CODE_LINE: 40 + 20 * ROUTES.index(route),
            **shared,
            **limit,
        }
        end = start + retries * RETRY_WAIT_SECONDS
        if fails:
            end += 0.05
            attributes |= refusal
        else:
            attributes |= self._answer(route, model, end - start)
            end += self._random.uniform(1.0, 2.0)
        status = {"code": 2} if fails else {}
        self._span(
            f"chat {model}", trace, parent, start, end, attributes, kind=3, events=events, status=status
        )
        return end

    def _answer(self, route, model, waited):
        size = 40_000 if route == "/rag" else 5200
        answer = {
            names.INPUT_TOKENS: round(size * self._random.uniform(0.9, 1.1)),
            names.OUTPUT_TOKENS: self._random.randrange(200, 400),
            names.STOP_REASON: "end_turn",
            names.TIME_TO_FIRST_CHUNK: waited + self._random.uniform(0.3, 0.6),
        }
        tariff = self._prices.tariff_of_call("anthropic", None, model, model)
        return answer | {names.COST: tariff.cost(usage_of(answer))}

    def _span(self, name, trace, parent, start, end, attributes, **more):
        span = {"traceId": trace, "spanId": f"{next(self._ids):016x}", "name": name}
        span |= {
            "startTimeUnixNano": _ns(start),
            "endTimeUnixNano": _ns(end),
            "attributes": _pairs(attributes),
        }
        self.spans.append(span | ({"parentSpanId": parent} if parent else {}) | more)

    def write(self, path):
        resource = {"attributes": _pairs({"service.name": "support"})}
        with open(path, "w") as file:
            for span in self.spans:
                scope = "web" if span.get("kind") == 2 else names.SCOPE
                scoped = {"resource": resource, "scopeSpans": [{"scope": {"name": scope}, "spans": [span]}]}
                file.write(json.dumps({"resourceSpans": [scoped]}) + "\n")
        return path


def _ns(seconds):
    return str(round(seconds * 1000) * 10**6)


def _pairs(attributes):
    kinds = {str: "stringValue", int: "intValue", float: "doubleValue"}
    return [{"key": key, "value": {kinds[type(value)]: value}} for key, value in attributes.items()]
