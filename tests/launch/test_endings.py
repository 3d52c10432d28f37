"""However the program ends, its ending is its own, and its spans arrive."""

import signal

import pytest

from otel_claude_agent.testing import Reply, tool_use
from tests.support.programs import (
    attribute,
    delivery_processes,
    error_types,
    saved_spans,
    wait_until,
    write_app,
    write_light_app,
)
from tests.support.sdk_calls import USAGE

WAIT = "say('ready'); time.sleep(60)"
CTRL_C = "signal.signal(signal.SIGINT, signal.default_int_handler)"
# Under nohup, the tests and so the program inherit an ignored SIGHUP.
NOT_IGNORED = "signal.signal(signal.SIGHUP, signal.SIG_DFL)"
GEVENT = "from gevent import monkey; monkey.patch_all()"
OWN_HANDLER = "signal.signal(signal.SIGTERM, lambda *_: os._exit(7))"
# The set-up, what happens inside the second step, the signal to send, the status, and that step's error.
ENDINGS = {
    "return": ("", "pass", None, 0, None),
    "exception": ("", "1 / 0", None, 1, "ZeroDivisionError"),
    "sys.exit": ("", "sys.exit(3)", None, 3, "SystemExit"),
    "os._exit": ("", "os._exit(4)", None, 4, "terminated"),
    "abort": ("", "os.abort()", None, -signal.SIGABRT, "terminated"),
    "execv of python": (
        "",
        "os.execv(sys.executable, [sys.executable, '-c', 'exit(5)'])",
        None,
        5,
        "terminated",
    ),
    "execv of a shell": ("", "os.execvp('sh', ['sh', '-c', 'exit 6'])", None, 6, "terminated"),
    "ctrl-c": (CTRL_C, WAIT, signal.SIGINT, -signal.SIGINT, "KeyboardInterrupt"),
    "sigterm": ("", WAIT, signal.SIGTERM, -signal.SIGTERM, "terminated"),
    "sigterm under gevent": (GEVENT, WAIT, signal.SIGTERM, -signal.SIGTERM, "terminated"),
    "sighup": (NOT_IGNORED, WAIT, signal.SIGHUP, -signal.SIGHUP, "terminated"),
    "sigkill": ("", WAIT, signal.SIGKILL, -signal.SIGKILL, "terminated"),
    "own handler": (OWN_HANDLER, WAIT, signal.SIGTERM, 7, "terminated"),
}


@pytest.mark.parametrize(
    ("name", "wrapper"), [*((name, ()) for name in ENDINGS), ("sys.exit", ("env",)), ("sigterm", ("env",))]
)
def test_spans_are_delivered_and_the_status_is_kept(shell, collector, name, wrapper):
    setup, ending, sent, status, error = ENDINGS[name]
    if "gevent" in name:
        pytest.importorskip("gevent")
    write_light_app(shell, f"{setup}\ndef end():\n    {ending}\nstep()\nstep(end)")

    flags = ["-t", "--save", "run.jsonl", "--otlp", collector.url]
    with shell.start("otel-claude", "run", *flags, *wrapper, "python", "app.py") as process:
        if sent:
            assert process.stdout.readline() == "ready\n"
            process.send_signal(sent)
        _, stderr = process.communicate(timeout=60)

    assert (process.returncode, error_types(shell), len(collector.spans)) == (status, [None, error], 2)
    assert (stderr.count("Trace summary: 0 model calls · 2 tool calls"), "otel-claude:" in stderr) == (
        1,
        False,
    )
    wait_until(lambda: not delivery_processes(shell))


@pytest.mark.parametrize(
    ("ending", "error"),
    [("", None), ("os.kill(os.getpid(), 9)", "terminated")],
    ids=["exit", "kill"],
)
def test_an_open_stream_keeps_its_usage_and_an_open_loop_ends_at_its_last_step(shell, api, ending, error):
    program = f"""
        ask(tools=[{{"name": "look", "input_schema": {{}}}}])
        stream = ask(stream=True)
        next(stream)
        {ending}
    """
    write_app(shell, program)
    api.script(Reply(tool_use("look")), Reply("Hi", usage=USAGE))
    shell.otel_claude("run", "--save", "run.jsonl", "-t", "python", "app.py")

    first, stream, loop = saved_spans(shell)
    assert error_types(shell) == [None, error, None]
    assert attribute(stream, "gen_ai.usage.input_tokens") == "130"
    assert (
        attribute(stream, "claude_agent.usage.partial"),
        attribute(stream, "claude_agent.cost.usd") > 0,
    ) == (True, True)
    assert (first["parentSpanId"], "parentSpanId" in loop) == (loop["spanId"], False)
    assert loop["endTimeUnixNano"] == first["endTimeUnixNano"]
    assert attribute(loop, "claude_agent.cost.total_usd") == attribute(first, "claude_agent.cost.usd")


def test_a_pool_terminates_a_worker_that_is_deep_in_c_code(shell):
    program = """
        import multiprocessing, re

        def spin(started):
            step()
            step(lambda: started.put(1) or re.match("(a+)+$", "a" * 99 + "!") or sum(range(10**15)))

        started = multiprocessing.SimpleQueue()
        pool = multiprocessing.get_context("fork").Pool(1, lambda: spin(started))
        started.get()
        pool.terminate()
        say("terminated")
    """
    write_light_app(shell, program)
    result = shell.otel_claude("run", "--save", "run.jsonl", "python", "app.py")
    assert (result.stdout, error_types(shell)) == ("terminated\n", [None, "terminated"])


def test_the_program_has_its_own_process_and_standard_library(shell):
    program = """
        import posix
        step()
        try:
            os.wait()
        except ChildProcessError:
            say("no child")
        say(os.getpid())
        say((os._exit is posix._exit, signal.signal.__code__.co_filename == signal.__file__))
        say([line[-9:] for line in open("/proc/self/status") if line.startswith(("SigCgt", "SigIgn"))])
    """
    write_light_app(shell, program)
    plain = shell.run("python", "app.py").stdout.splitlines()
    with shell.start("otel-claude", "run", "python", "app.py") as process:
        traced = process.communicate(timeout=60)[0].splitlines()
    assert traced == ["no child", str(process.pid), "(True, True)", plain[-1]]


def test_the_file_and_the_summary_are_complete_when_run_returns(shell):
    write_light_app(shell, "for _ in range(500): step()\nsay(os.environ['_OTEL_CLAUDE_RUNS'].split('\"')[3])")
    with open(shell.folder / "log", "w") as log:
        result = shell.otel_claude("run", "-t", "--save", "run.jsonl", "python", "app.py", stderr=log)
    assert len(saved_spans(shell)) == 500
    assert "500 tool calls" in (shell.folder / "log").read_text()
    wait_until(lambda: not (shell.folder / result.stdout.strip()).parent.exists())


def test_a_daemon_goes_on_delivering_and_holds_nobody_up(shell):
    program = """
        if os.fork():
            sys.exit()
        os.setsid()
        os.closerange(0, 1000)
        own = [os.open("own", os.O_RDWR | os.O_CREAT) for _ in range(20)]
        while not os.path.exists("go"):
            time.sleep(0.05)
        step()
        os._exit(0)
    """
    write_light_app(shell, program)
    try:
        shell.otel_claude("run", "--save", "run.jsonl", "python", "app.py")
    finally:
        shell.write("go", "")
    wait_until(lambda: not delivery_processes(shell))
    assert (error_types(shell), (shell.folder / "own").read_text()) == ([None], "")
