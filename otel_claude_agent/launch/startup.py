"""The start of a process under `otel-claude run`: only import hooks, until there is something to trace."""

from __future__ import annotations

import atexit
import contextlib
import importlib
import logging
import opcode
import os
import sys
import threading
from collections.abc import Collection
from types import ModuleType
from typing import TYPE_CHECKING

import wrapt

from otel_claude_agent import integrations
from otel_claude_agent.core.deferred_start import defer
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.guard import guarded, logger, warn_once
from otel_claude_agent.core.settings import capture_mode, metric_labels_named
from otel_claude_agent.launch import folder, local_modules
from otel_claude_agent.launch.channel import NOTICE, RECORDING, Channel
from otel_claude_agent.launch.run_config import RunConfig, inherited_runs

if TYPE_CHECKING:
    from otel_claude_agent.core.records import Consumer
    from otel_claude_agent.export.providers import Providers
    from otel_claude_agent.pricing.prices import Prices
    from otel_claude_agent.tracing.owner import Options

_FIRST_CALL_MODULES = ("integrations.exchange", "integrations.before_send", "integrations.bodies")
"""With the tracing itself, these import all that a call needs of the standard library."""


class _ProcessTracing:
    """The tracing of this process, for each run that it is part of."""

    def __init__(self, channels: list[Channel]) -> None:
        self._channels = channels
        self._providers: Providers | None = None
        self._is_active = False
        self._activating = threading.RLock()

    def start(self) -> None:
        self._open_channels()
        os.register_at_fork(after_in_child=self._open_channels)
        # The first to be registered, and so the last to run.
        atexit.register(self._at_exit)
        handler = logging.Handler(logging.WARNING)
        handler.emit = self._hand_over_warning  # type: ignore[method-assign]
        logger.handlers, logger.propagate = [handler], False
        # The program's own spans are exported too, and may begin before it imports any client of Claude's.
        wrapt.register_post_import_hook(self._stand_in, "opentelemetry.trace")
        for client in integrations.UNCOVERED_CLIENTS:
            wrapt.register_post_import_hook(self._on_uncovered_client, client)
        for library in integrations.LIBRARIES:
            wrapt.register_post_import_hook(self._on_library, library)
        # For a first call through a general HTTP client, and for a program that uses this package itself.
        defer(self._activate)
        # Before the integrations, whose wrappers then see each request as the program made it.
        if urls := [channel.run.replay_url for channel in self._channels if channel.run.replay_url]:
            from otel_claude_agent.replay.redirect import Redirection

            Redirection(urls[-1])
        integrations.install()

    @guarded
    def load_everything(self) -> None:
        self._activate()
        for module in _FIRST_CALL_MODULES:
            importlib.import_module(f"otel_claude_agent.{module}")

    @guarded
    def _open_channels(self) -> None:
        for channel in self._channels:
            channel.open()

    def _hand_over_warning(self, record: logging.LogRecord) -> None:
        """They stay out of the program's logs and out of captured output."""
        self._channels[-1].send(record.getMessage().encode(errors="replace"), NOTICE)

    @guarded
    def _on_library(self, module: object) -> None:
        for channel in self._channels:
            channel.note(folder.IMPORTED)
        self._activate()

    @guarded
    def _on_uncovered_client(self, module: ModuleType) -> None:
        for channel in self._channels:
            channel.note(folder.UNCOVERED + module.__name__)

    @guarded
    def _stand_in(self, module: object) -> None:
        from otel_claude_agent.export.global_provider import stand_in

        stand_in(
            lambda: self._active_providers().own, lambda provider: self._active_providers().join(provider)
        )

    def _active_providers(self) -> Providers:
        self._activate()
        assert self._providers is not None
        return self._providers

    @guarded
    def _activate(self) -> None:
        # Before the lock is taken, since another thread may be importing it and come here too.
        from otel_claude_agent import instrumentor
        from otel_claude_agent.tracing.labels import label_the_process

        with self._activating:
            if not self._is_active:
                self._is_active = True
                tracing = instrumentor.open_tracing(self._options())
                tracing.is_of_run = True
                for channel in self._channels:
                    label_the_process(dict(channel.run.settings.labels))
                    instrumentor.add_controls(tracing, channel.run.settings, channel.run.folder)

    def _options(self) -> Options:
        from otel_claude_agent.instrumentor import with_outlet
        from otel_claude_agent.tracing.owner import Options

        runs = [channel.run for channel in self._channels]
        modes = [capture_mode(run.settings.capture_content) for run in runs]
        options = Options(
            prices=_prices_of(runs),
            metric_labels=metric_labels_named(),
            consumers=tuple(_recorder(channel) for channel in self._channels if channel.run.is_recorded),
            content_on_spans=any(on_spans for on_spans, _ in modes),
            content_on_events=any(on_events for _, on_events in modes),
        )
        for channel, mode in zip(self._channels, modes, strict=True):
            settings = channel.run.settings
            options = with_outlet(options, channel, settings, with_content=any(mode), is_remote=True)
        self._providers = options.providers
        return options

    @guarded
    def _at_exit(self) -> None:
        # Ctrl-C ends the wait, and the delivery process then finishes alone.
        with contextlib.suppress(KeyboardInterrupt):
            for channel in reversed(self._channels):
                if channel.run.owner == os.getpid():
                    channel.finish()
                else:
                    channel.leave()
        if _is_dying_of_ctrl_c():
            # Python forgets that it is to die of Ctrl-C whenever it evaluates a string, as an import may.
            with contextlib.suppress(KeyboardInterrupt):
                exec("raise KeyboardInterrupt")


def _is_dying_of_ctrl_c() -> bool:
    """Whether a `KeyboardInterrupt` has ended the program. A console shows one too, but goes on."""
    traceback = getattr(sys, "last_traceback", None)
    if getattr(sys, "last_type", None) is not KeyboardInterrupt or traceback is None or hasattr(sys, "ps1"):
        return False
    # The exception has left the program's outermost frame, which therefore never returned.
    frame = traceback.tb_frame
    last_instruction = opcode.opname[frame.f_code.co_code[frame.f_lasti]]
    return frame.f_back is None and not last_instruction.startswith("RETURN")


def _prices_of(runs: list[RunConfig]) -> Prices:
    """With the price file of the innermost run that has one."""
    from otel_claude_agent.pricing.prices import Prices

    try:
        return Prices(next((run.settings.prices for run in reversed(runs) if run.settings.prices), None))
    except InputError as error:
        warn_once(str(error))
        return Prices()


def _recorder(channel: Channel) -> Consumer:
    from otel_claude_agent.replay.recorder import Recorder

    return Recorder(lambda call: channel.send(call, RECORDING))


@guarded
def start(loaded_before: Collection[str] = ()) -> None:
    """`loaded_before` names the modules that Python had loaded before it came to this package."""
    runs = inherited_runs()
    if not runs:
        return
    tracing = _ProcessTracing([Channel(run) for run in runs])
    tracing.start()
    if taken := local_modules.standard_names_taken():
        tracing.load_everything()
        local_modules.give_back(taken, loaded_before)
