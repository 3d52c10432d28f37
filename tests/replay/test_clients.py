"""Every client is answered from the tape, whatever its URL, with no credentials."""

import asyncio
import json
import urllib.request

import anthropic
import botocore.config
import botocore.exceptions
import httpx
import httpx2
import pytest
import requests

from otel_claude_agent.replay.redirect import barrier
from otel_claude_agent.testing import Rejection, Reply, ScriptedAPI, thinking, tool_use
from tests.conftest import UNSERVED_URL
from tests.support.replayed_apps import MARKER, MODEL, ON_BEDROCK, bedrock_app, clerk, graph_agent, tool_loop


def question(text="Hi", model=MODEL):
    return {"model": model, "max_tokens": 9, "messages": [{"role": "user", "content": text}]}


def test_an_answer_is_streamed_or_not_as_the_request_asks(api, deck):
    def whole():
        return anthropic.Anthropic(base_url=api.url).messages.create(**question())

    async def streamed():
        async with anthropic.AsyncAnthropic(base_url=api.url).messages.stream(**question()) as stream:
            return await stream.get_final_message()

    def seen(call):
        return lambda: call().model_dump(include={"id", "content", "stop_reason"}, exclude_none=True)

    api.responder = lambda request: Reply(
        thinking("Hm."), "Two\nlines, é 😀", tool_use("look_up", {"order": [1]})
    )
    for first in (whole, lambda: asyncio.run(streamed())):
        recorded = deck.record(seen(first))
        assert deck.replay(seen(whole)).is_like(recorded)
        assert deck.replay(seen(lambda: asyncio.run(streamed()))).is_like(recorded)


def test_a_langgraph_agent(api, deck):
    api.responder = clerk
    recorded = deck.record(lambda: graph_agent(api.url))
    assert recorded.trace.summary["modelCalls"] == 5
    assert deck.replay(lambda: graph_agent(api.url)).is_like(recorded)


def test_a_boto3_app_needs_no_credentials_and_passes_its_proxy_by(api, deck):
    api.responder = clerk
    keys = {"aws_access_key_id": "scripted", "aws_secret_access_key": "scripted-secret"}
    recorded = deck.record(lambda: bedrock_app(api.url, **keys))
    assert recorded.trace.summary["modelCalls"] == 6
    proxied = botocore.config.Config(proxies={"http": UNSERVED_URL})
    assert deck.replay(lambda: bedrock_app(api.url, config=proxied)).is_like(recorded)

    def twice():
        bedrock_app(api.url)
        with pytest.raises(botocore.exceptions.ClientError, match="not on the tape") as raised:
            bedrock_app(api.url)
        return raised.value.response["ResponseMetadata"]["RetryAttempts"]

    assert deck.replay(twice).result == 0


def test_the_sdks_cloud_clients_and_a_proxy(api, deck):
    def app(on_aws, on_google, **options):
        clients = {
            ON_BEDROCK: anthropic.AnthropicBedrock(base_url=api.url, aws_region="us-east-1", **on_aws),
            MODEL: anthropic.AnthropicVertex(base_url=api.url, region="global", project_id="p", **on_google),
            "claude-haiku-4-5": anthropic.Anthropic(base_url=api.url, **options),
        }
        texts = []
        for model, client in clients.items():
            with client.messages.stream(**question(model=model)) as stream:
                texts.append(stream.get_final_text())
        return texts

    api.script("One", "Two", "Three")
    recorded = deck.record(lambda: app({"aws_access_key": "a", "aws_secret_key": "b"}, {"access_token": "c"}))
    proxied = httpx2.Client(proxy=UNSERVED_URL)
    assert deck.replay(lambda: app({}, {}, http_client=proxied)).is_like(recorded)


def test_plain_http_is_replayed_and_other_models_keep_their_endpoint(api, deck):
    def app():
        answers = [
            httpx.post(f"{url}{path}", json=question(model=model)).json()
            for url, path, model in (
                (api.url, "/v1/messages", MODEL),
                (api.url, "/v1/chat/completions", f"anthropic/{MODEL}"),
                (other.url, "/v1/chat/completions", "gpt-4o"),
            )
        ]
        return [answers[0]["content"], answers[1]["choices"], answers[2]["model"]]

    api.script("One", "Two")
    with ScriptedAPI("Three", "Four") as other:
        recorded = deck.record(app)
        assert deck.replay(app).is_like(recorded)
    assert len(other.requests) == 2


def test_errors_retries_and_streams_that_end_early_happen_again(api, deck):
    def app():
        client, seen = anthropic.Anthropic(base_url=api.url), []
        seen.append(client.messages.with_raw_response.create(**question("retried")).retries_taken)
        for text in ("refused", "overloaded"):
            with pytest.raises(anthropic.APIStatusError) as raised:
                client.messages.create(**question(text))
            seen.append((raised.value.status_code, raised.value.body))
        with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
            list(client.messages.create(**question("broken"), stream=True))
        with client.messages.stream(**question("left")) as stream:
            seen.append(next(stream.text_stream))
        with pytest.raises(anthropic.APITimeoutError):
            client.with_options(timeout=0.1, max_retries=0).messages.create(**question("slow"))
        with pytest.raises(anthropic.APIConnectionError):
            client.with_options(base_url=UNSERVED_URL, max_retries=0).messages.create(**question("lost"))
        call = anthropic.AsyncAnthropic(base_url=api.url).messages.create(**question("given up"))
        with pytest.raises(TimeoutError):
            asyncio.run(asyncio.wait_for(call, 0.5))
        return seen

    overloaded, long = Rejection(529, "overloaded_error", "Busy."), "Many words. " * 20
    api.script(
        Rejection(429, "rate_limit_error"), overloaded, "Fine", Rejection(message="Bad."), *[overloaded] * 3
    )
    api.script(
        Reply(long, break_after=4, break_with="overloaded_error"), Reply(long), *[Reply("Late", delay=2)] * 2
    )
    recorded = deck.record(app)
    replayed = deck.replay(app)
    assert recorded.result[0] == 2
    assert replayed.is_like(recorded)
    for count in ("modelCalls", "modelErrors", "partialCalls"):
        assert replayed.trace.summary[count] == recorded.trace.summary[count]


def test_a_call_that_is_not_on_the_tape_fails_at_once(api, deck):
    def app():
        client = anthropic.Anthropic(base_url=api.url)
        history = [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": "All orders ship on time."},
        ]
        with pytest.raises(anthropic.APIStatusError, match="not on the tape") as raised:
            client.messages.create(
                **question() | {"messages": [*history, {"role": "user", "content": "Sure?"}]}
            )
        return raised.value.request.headers["x-stainless-retry-count"]

    api.responder = clerk
    deck.record(lambda: tool_loop(api.url))
    replayed = deck.replay(app)
    assert (replayed.result, replayed.outcome.has_failed) == ("0", True)
    assert f'{MODEL}, 3 messages, the last "Sure?"' in replayed.said
    assert f'call 1 went unused: {MODEL}, 1 message, the last "Are my orders late?"' in replayed.said
    assert replayed.said.count("went unused") == 5


def test_other_requests_of_the_sdk_stay_here_too(api, deck):
    def app():
        client = anthropic.Anthropic(base_url=api.url)
        with pytest.raises(anthropic.APIStatusError, match="not a call that a tape holds"):
            client.models.list()
        marked = [{"type": "text", "text": "Hi", "cache_control": MARKER}] * 5
        with pytest.raises(anthropic.APIStatusError, match="has 5 breakpoints, of 4 allowed"):
            client.messages.create(**question(marked))
        return client.messages.count_tokens(
            model=MODEL, messages=question("word " * 400)["messages"]
        ).input_tokens

    api.script("Hello")
    api.serve("/v1/models", {"data": []})
    deck.record(lambda: api.client().messages.create(**question()))
    replayed = deck.replay(app)
    assert replayed.result == pytest.approx(500, rel=0.1)
    assert "1 request to count tokens got an estimate" in replayed.said
    assert replayed.outcome.has_failed


def test_first_calls_are_told_apart_by_closeness(api, deck):
    def app(*texts):
        return lambda: [api.client().messages.create(**question(text)).content[0].text for text in texts]

    api.script("cats", "dogs", "file a", "file b", "again 1", "again 2")
    deck.record(
        app("Write about cats", "Write about dogs", "Read /data/in/a.txt", "Read /data/in/b.txt", "Go", "Go")
    )
    replayed = deck.replay(
        app("Go", "Read /data/in/b.txt", "Please write a page about dogs", "Go", "Write about cats")
    )
    assert replayed.result == ["again 1", "file b", "dogs", "again 2", "cats"]
    assert "call 3 went unused" in replayed.said


def test_a_path_or_an_id_in_an_answer_is_that_of_this_run(api, deck):
    def app(folder, job):
        text = f"Job {job}: tidy {folder}/notes/a.txt"
        return lambda: api.client().messages.create(**question(text)).content[0].input

    old, new = "0f8fad5b-d9cb-469f-a165-70867728950e", "7c9e6679-7425-40de-944b-e07fc1f90ae7"
    api.script(
        Reply(tool_use("move", {"job": old, "to": "/scratch/run-1/notes/b.txt", "log": "/scratch/run-10"}))
    )
    deck.record(app("/scratch/run-1", old))
    assert deck.replay(app("/scratch/run-2", new)).result == {
        "job": new,
        "to": "/scratch/run-2/notes/b.txt",
        "log": "/scratch/run-10",
    }


def test_a_body_that_the_api_refused_is_refused_again(api, deck):
    def app():
        half_a_pair = json.dumps(question("Cut: \ud83d"))
        return httpx.post(f"{api.url}/v1/messages", content=half_a_pair).status_code

    api.script(Rejection(400, message="The request body is not valid JSON."))
    recorded = deck.record(app)
    assert deck.replay(app).is_like(recorded)
    assert recorded.result == 400
    assert "1 call got no answer, and will fail again in a replay" in recorded.said


def test_a_client_that_no_tape_covers_is_stopped_and_fails_the_replay(api, deck, monkeypatch):
    def post(path, **headers):
        request = urllib.request.Request(api.url + path, json.dumps(question()).encode(), headers)
        with urllib.request.urlopen(request) as response:
            return response.status

    def app():
        version = {"Anthropic-Version": "2023-06-01"}
        for call in (
            lambda: post("/v1/messages", **version),
            lambda: post(f"/model/{ON_BEDROCK}/invoke"),
            lambda: requests.post(f"{api.url}/v1/messages", json=question(), headers=version),
            # All that a client such as aiohttp shows is the name that it looks up.
            lambda: asyncio.run(asyncio.open_connection("localhost", 1)),
        ):
            with pytest.raises(OSError, match="was stopped, as tapes do not cover its client"):
                call()
        return post("/weather")

    monkeypatch.setattr(barrier, "_API_HOST", "localhost")
    api.serve("/weather", {})
    deck.record(lambda: None)
    replayed = deck.replay(app)
    assert (replayed.result, replayed.outcome.has_failed) == (200, True)
    assert "a call to 127.0.0.1 was stopped" in replayed.said
    api.script("Hello")
    assert post("/v1/messages", **{"anthropic-version": "2023-06-01"}) == 200
