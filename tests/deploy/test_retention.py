import shlex

import pytest

from tests.support.compose import FLEET, Service
from tests.support.servers import fetch, fetch_json, run

pytestmark = pytest.mark.xdist_group("fleet")


def test_the_index_cleaner_keeps_fresh_indices_and_can_delete_them(fleet):
    """OpenSearch dates an index by its creation, so age is tested by lowering the days to 0."""
    days = shlex.split(Service(FLEET, "index-cleaner").entrypoint[-1])[2]
    prefix = "--index-prefix=retention"
    fetch(f"{fleet.opensearch}/retention-jaeger-span-2020-01-01", "PUT")

    run("es-index-cleaner", prefix, days, fleet.opensearch)
    assert len(fetch_json(f"{fleet.opensearch}/retention-*")) == 1
    run("es-index-cleaner", prefix, "0", fleet.opensearch)
    assert fetch_json(f"{fleet.opensearch}/retention-*") == {}
