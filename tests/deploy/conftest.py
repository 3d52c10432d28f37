import pytest

from tests.deploy.fleet import running_fleet


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    with running_fleet(tmp_path_factory.mktemp("fleet")) as running:
        yield running
