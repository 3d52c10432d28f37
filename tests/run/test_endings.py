import signal

import pytest

from otel_claude_agent.testing import Reply
from tests.anthropic_sdk.calls import USAGE
from tests.run.programs import attribute, saved_spans, write_app

OPEN_STREAM = """
import signal, time
{setup}
ask()
stream = ask(stream=True)
next(stream)
print("ready", flush=True)
{ending}
"""
OWN_HANDLER = """
assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
assert signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)) is signal.SIG_DFL
"""
WAIT = "time.sleep(60)"
ENDINGS = {
    "return": ("", "", None, 0),
    "exception": ("", "1 / 0", None, 1),
    "sys.exit": ("", "sys.exit(3)", None, 3),
    "os._exit": ("", "os._exit(4)", None, 4),
    "ctrl-c": (
        "signal.signal(signal.SIGINT, signal.default_int_handler)",
        WAIT,
        signal.SIGINT,
        -signal.SIGINT,
    ),
    "sigterm": ("", WAIT, signal.SIGTERM, -signal.SIGTERM),
    "own handler": (OWN_HANDLER, WAIT, signal.SIGTERM, 7),
}


@pytest.mark.parametrize("wrapper", [(), ("env",)], ids=["direct", "through another program"])
@pytest.mark.parametrize("name", ENDINGS)
def test_spans_are_delivered_and_the_status_is_kept(shell, api, collector, name, wrapper):
    setup, ending, sent, status = ENDINGS[name]
    write_app(shell, OPEN_STREAM.format(setup=setup, ending=ending))
    api.script("Hi", Reply("Hi", usage=USAGE))

    flags = ["-t", "--save", "run.jsonl", "--otlp", collector.url]
    with shell.start(
        "otel-claude", "run", *flags, *wrapper, "python", "app.py", start_new_session=True
    ) as process:
        assert process.stdout.readline() == "ready\n"
        if sent:
            process.send_signal(sent)
        _, stderr = process.communicate(timeout=60)

    assert process.returncode == status
    assert len(collector.spans) == 2
    assert attribute(saved_spans(shell)[1], "gen_ai.usage.input_tokens") == "130"
    assert "Trace summary: 2 model calls" in stderr
    assert "otel-claude:" not in stderr


UNNOTICED_SIGNAL = """
import multiprocessing, signal, threading, time

def signal_this_thread():
    time.sleep(0.2)
    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

def work():
    ask()
    threading.Thread(target=signal_this_thread).start()
    threading.Event().wait(60)
    os._exit(9)

def use_trio():
    import trio
    trio.run(trio.sleep, 0)

if __name__ == "__main__":
    for target in (work, use_trio):
        worker = multiprocessing.get_context(sys.argv[1]).Process(target=target)
        worker.start()
        worker.join(40)
        print(worker.exitcode)
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_worker_dies_of_a_sigterm_that_did_not_wake_its_main_thread(shell, api, collector, method):
    write_app(shell, UNNOTICED_SIGNAL)
    api.script("Hi")
    result = shell.otel_claude("run", "--otlp", collector.url, "python", "app.py", method)
    assert (result.stdout, result.stderr, len(collector.spans)) == ("-15\n0\n", "", 1)


def test_a_call_under_way_at_sigterm_is_an_error(shell, api):
    write_app(shell, "ask()")
    with shell.start("otel-claude", "run", "--save", "run.jsonl", "python", "app.py") as process:
        api.responder = lambda request: process.terminate() or Reply("Late", delay=10)
        process.communicate(timeout=60)
    assert [attribute(span, "error.type") for span in saved_spans(shell)] == ["terminated"]
