import pytest

from otel_claude_agent.billing.prices import use_price_file
from tests.billing.conversations import Bench


@pytest.fixture
def bench():
    return Bench()


@pytest.fixture(autouse=True)
def list_prices_afterwards():
    yield
    use_price_file(None)
