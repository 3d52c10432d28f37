import pytest

from otel_claude_agent.pricing.prices import use_price_file
from tests.cache.conversations import Bench


@pytest.fixture
def bench():
    return Bench()


@pytest.fixture(autouse=True)
def list_prices_afterwards():
    yield
    use_price_file(None)
