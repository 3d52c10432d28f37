"""A real single-node OpenSearch on loopback, from conda-forge's package."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.servers import free_addresses, program, serving


@contextlib.contextmanager
def opensearch():
    """Yields its URL."""
    # The program is PREFIX/libexec/opensearch/bin/opensearch, and its Java is in the same prefix.
    installed = Path(program("opensearch")).resolve().parents[3]
    http, transport = free_addresses(2)
    settings = {
        "discovery.type": "single-node",
        "network.host": "127.0.0.1",
        "http.port": http.partition(":")[2],
        "transport.port": transport.partition(":")[2],
        "cluster.routing.allocation.disk.threshold_enabled": "false",
    }
    # It writes into its own folder and does not run as root, so it gets a copy that its user owns.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as scratch:
        prefix = Path(scratch, "prefix")
        shutil.copytree(installed, prefix, symlinks=True)
        home = prefix / "libexec" / "opensearch"
        for folder in ("logs", "plugins"):
            (home / folder).mkdir(exist_ok=True)
        if user:
            subprocess.run(["chown", "-R", user, scratch], check=True)
        with serving(
            [home / "bin" / "opensearch", *(f"-E{key}={value}" for key, value in settings.items())],
            log=Path(scratch, "opensearch.log"),
            ready_url=f"http://{http}/_cluster/health",
            environment={
                "OPENSEARCH_JAVA_HOME": str(prefix / "lib" / "jvm"),
                "OPENSEARCH_JAVA_OPTS": "-Xms1g -Xmx1g -XX:TieredStopAtLevel=1",
            },
            cwd=home,
            user=user,
        ):
            yield f"http://{http}"
