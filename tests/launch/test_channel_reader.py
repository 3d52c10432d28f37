"""The order in which the steps of several processes are handed over."""

import contextlib
import os

import msgspec
import pytest

from otel_claude_agent.core.settings import Settings
from otel_claude_agent.core.steps import Step
from otel_claude_agent.export.feed import Message, Moment
from otel_claude_agent.launch.channel import Channel
from otel_claude_agent.launch.channel_reader import ChannelReader
from otel_claude_agent.launch.folder import make_folder, remove_folder
from otel_claude_agent.launch.run_config import RunConfig


class Ends(list):
    price_file = None

    def take_step(self, message, encoded, *, from_child):
        self.append(message.step.end_ns)


@pytest.mark.parametrize("seconds", [60, 0], ids=["at once", "one at a time"])
def test_the_oldest_step_comes_first_and_none_is_lost_when_time_runs_out(seconds):
    folder, bell = make_folder()
    ends = Ends()
    with contextlib.ExitStack() as stack:
        stack.callback(remove_folder, folder)
        reader = stack.enter_context(contextlib.closing(ChannelReader(folder, bell, os.getpid(), ends)))
        for times in ([1, 4, 5, 9], [2, 3, 8], [6, 7]):
            channel = Channel(RunConfig(folder, os.getpid(), "none", Settings()))
            channel.open()
            for end_ns in times:
                step = Step("step", "a" * 32, f"{end_ns:016x}", None, 0, end_ns, {})
                channel.send(msgspec.msgpack.encode(Message(Moment.ENDED, step)))
        reader.look()
        while reader.read(seconds):
            pass
    assert ends == [1, 2, 3, 4, 5, 6, 7, 8, 9]
