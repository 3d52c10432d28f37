import pytest

from tests.cache.conversations import Bench


@pytest.fixture
def bench():
    return Bench()
