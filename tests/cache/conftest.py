import pytest

from tests.support.conversations import Bench


@pytest.fixture
def bench():
    return Bench()
