"""OTLP collectors on loopback: a healthy one, and one that never answers."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.overhead.evidence import Attributes, model_calls
from benchmarks.overhead.exporting import Collector
from benchmarks.overhead.subjects import OURS


@contextmanager
def healthy_collector() -> Iterator[tuple[str, list[Attributes]]]:
    """Its URL, and a list that holds the model calls that have arrived once the block has ended."""
    chats: list[Attributes] = []
    with Collector() as collector, collector.serving():
        yield collector.url_for(OURS.name), chats
        chats += model_calls(collector.take_spans(OURS.name))


@contextmanager
def silent_collector() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
