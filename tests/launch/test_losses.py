"""Nothing is lost in silence: what can be delivered is, and a run that lacks a span says so."""

import contextlib
import errno
import json
import os
import random
import resource
import subprocess

import msgspec
import pytest

import otel_claude_agent as oca
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.settings import Settings
from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.system import system
from otel_claude_agent.export.feed import Message, Moment
from otel_claude_agent.launch import channel
from otel_claude_agent.launch.channel_reader import ChannelReader
from otel_claude_agent.launch.children import children_traced
from otel_claude_agent.launch.folder import LOST, make_folder, remove_folder
from otel_claude_agent.launch.run_config import RunConfig, inherited_runs
from otel_claude_agent.spans.gaps import LOST_SPANS
from tests.support.programs import delivery_processes, saved_spans, wait_until, write_app, write_light_app
from tests.support.sdk_calls import QUESTION

SAVING = ("otel-claude", "run", "--save", "run.jsonl", "python", "app.py")


class Received:
    price_file = None

    def __init__(self):
        self.names, self.losses = [], 0

    def take_step(self, message, encoded, *, from_child):
        self.names.append(message.step.name)

    def note_loss(self):
        self.losses += 1


class Wire:
    """Both ends of a channel, in this process."""

    def __init__(self):
        self.folder, bell = make_folder()
        self.received = Received()
        self.reader = ChannelReader(self.folder, bell, os.getpid(), self.received)
        self.writers = []

    def writer(self):
        self.writers.append(channel.Channel(RunConfig(self.folder, os.getpid(), "none", Settings())))
        self.writers[-1].open()
        return self.writers[-1]

    def read(self):
        self.reader.look()
        self.reader.read()

    def close(self):
        self.reader.close()
        remove_folder(self.folder)
        for writer in self.writers:
            with contextlib.suppress(OSError):
                os.close(writer._descriptor)


def send(writer, name):
    writer.send(msgspec.msgpack.encode(Message(Moment.ENDED, Step(name, "t", "s", None, 0, 1, {}))))


def gaps_of(report, path):
    return [gap["what"] for gap in report(path)["summary"]["gaps"]]


@pytest.mark.parametrize("seed", range(30))
def test_whatever_goes_wrong_each_frame_arrives_in_order_or_a_loss_is_known(seed, monkeypatch):
    chance, sent = random.Random(seed), []
    monkeypatch.setattr(channel, "SPOOL_BYTES", 300)
    write_failures = chance.choice([0, 0.1])
    cleanings = chance.choice([0, 0.03])

    def write(descriptor, data):
        is_cut = len(data) > 1 and chance.random() < write_failures
        return os.write(descriptor, data[: chance.randrange(len(data))] if is_cut else data)

    monkeypatch.setattr(system, "write", write)
    with contextlib.closing(Wire()) as wire:
        writer = wire.writer()
        for number in range(60):
            sent.append(str(number))
            send(writer, sent[-1])
            if chance.random() < 0.5:
                wire.read()
            if chance.random() < cleanings:
                remove_folder(wire.folder)
        wire.read(), writer.ring(), wire.read()

    names = wire.received.names
    assert names == sorted(set(names), key=int)
    assert names == sent or wire.received.losses == 1
    assert write_failures or cleanings or not wire.received.losses


def test_a_reader_that_is_short_of_descriptors_reads_every_process(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (4, 4))
    with contextlib.closing(Wire()) as wire:
        writers = [wire.writer() for _ in range(10)]
        open_before = len(os.listdir("/dev/fd"))
        for turn in "ab":
            for number, writer in enumerate(writers):
                send(writer, f"{turn}{number}")
            wire.read()
        assert len(os.listdir("/dev/fd")) - open_before <= 2
    assert (len(set(wire.received.names)), len(wire.received.names), wire.received.losses) == (20, 20, 0)


def test_more_workers_than_the_limit_of_open_files(shell):
    program = """
        step()
        (hold, release), (count, tell) = os.pipe(), os.pipe()
        for _ in range(40):
            if os.fork() == 0:
                os.close(release), step(), os.write(tell, b"."), os.read(hold, 1), os._exit(0)
        for _ in range(40):
            os.read(count, 1)
        oca.flush(60)
    """
    write_light_app(shell, program)
    result = shell.run("sh", "-c", 'ulimit -n 32; exec "$@"', "sh", *SAVING)
    assert (result.stderr, len(saved_spans(shell))) == ("", 41)


def test_a_cleaner_removes_the_folder(shell):
    program = """
        import json, shutil
        folder = json.loads(os.environ["_OTEL_CLAUDE_RUNS"])[0]["folder"]
        step(), oca.flush(60)
        shutil.rmtree(os.path.dirname(folder))
        step(), oca.flush(60)
        os.wait() if os.fork() else (step(), os._exit(0))
        oca.flush(60)
        shutil.rmtree(os.path.dirname(folder))
    """
    write_light_app(shell, program)
    result = shell.run(*SAVING)
    assert (result.stderr, len(saved_spans(shell))) == ("", 3)


def test_an_exit_waits_for_the_whole_backlog(shell):
    program = """
        step(), oca.flush(60), say("ready"), input()
        for _ in range(2000):
            step()
        # Ten times as fast, so that the program takes the short stop for five seconds.
        time.monotonic = lambda clock=time.monotonic, start=time.monotonic(): start + (clock() - start) * 10
        say("done")
    """
    write_light_app(shell, program)
    with shell.start(*SAVING) as process:
        process.stdout.readline()
        (delivery,) = delivery_processes(shell)
        delivery.suspend()
        try:
            print(file=process.stdin, flush=True)
            process.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
        finally:
            delivery.resume()
        process.wait(60)
        assert len(saved_spans(shell)) == 2001


def test_a_lost_call_fails_the_recording_and_the_gate_and_keeps_the_earlier_tape(shell, api, cli, report):
    api.responder = lambda request: "Hi"
    program = """
        import resource
        ask()
        if sys.argv[1:]:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        ask()
    """
    write_app(shell, program)
    shell.otel_claude("run", "--record", "app.tape", "--save", "base.jsonl", "python", "app.py")
    tape = (shell.folder / "app.tape").read_bytes()

    result = shell.otel_claude("run", "--record", "app.tape", *SAVING[2:], "full")

    assert (result.returncode, (shell.folder / "app.tape").read_bytes()) == (1, tape)
    assert "so the recording has failed" in result.stderr
    base, new = shell.folder / "base.jsonl", shell.folder / "run.jsonl"
    assert (gaps_of(report, base), gaps_of(report, new)) == ([], [LOST_SPANS.what])
    assert cli("compare", base, new, "--fail-over=cost=10%").status == 2


def test_a_call_that_a_tests_child_has_lost_fails_its_recording():
    with pytest.raises(InputError, match="the recording has failed"), children_traced(on_recording=print):
        channel.Channel(inherited_runs()[-1]).note(LOST)


def test_the_program_marks_the_saved_run_when_the_delivery_process_is_killed(shell, report):
    write_light_app(shell, "step(), oca.flush(60), say('ready'), input()")
    with shell.start(*SAVING) as process:
        process.stdout.readline()
        delivery_processes(shell)[0].kill()
        wait_until(lambda: not delivery_processes(shell))
        process.communicate("\n", timeout=60)
    assert (process.returncode, gaps_of(report, shell.folder / "run.jsonl")) == (0, [LOST_SPANS.what])


def test_a_full_disk_is_said_at_once_and_recorded_when_there_is_room(api, file, report, capsys, monkeypatch):
    def refuse(descriptor, data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    api.responder = lambda request: "Hi"
    with oca.configure(save=file):
        with monkeypatch.context() as patch:
            patch.setattr(system, "write", refuse)
            api.client().messages.create(**QUESTION)
        assert f"cannot save to {file}: No space left on device" in capsys.readouterr().err
        api.client().messages.create(**QUESTION)
        assert not oca.flush()

    assert (gaps_of(report, file), report(file)["summary"]["modelCalls"]) == ([LOST_SPANS.what], 1)


def test_a_gap_is_valid_otlp(file):
    from google.protobuf.json_format import ParseDict
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    from otel_claude_agent.export.saving import append_step

    append_step(str(file), LOST_SPANS.as_step("run"))
    request = ParseDict(json.loads(file.read_text()), ExportTraceServiceRequest())
    assert request.resource_spans[0].scope_spans[0].spans[0].name == "incomplete run"
