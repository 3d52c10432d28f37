"""What the compose files say, so that tests start the programs with the same files and settings."""

import re
from itertools import pairwise

import yaml

from tests.support.servers import DEPLOY, REPO

ONE_MACHINE = REPO / "jaeger-compose.yaml"
FLEET = DEPLOY / "fleet-compose.yaml"


class Service:
    def __init__(self, compose_file, name):
        self._folder = compose_file.parent
        self._settings = yaml.safe_load(compose_file.read_text())["services"][name]
        self.command = self._settings.get("command")
        self.entrypoint = self._settings.get("entrypoint")

    @property
    def environment(self):
        """With each ${NAME:-default} at its default."""
        given = self._settings.get("environment", {})
        return {name: re.sub(r"\$\{\w+:-(.*)}", r"\1", value) for name, value in given.items()}

    @property
    def config_files(self):
        return [self.host_file(path) for flag, path in pairwise(self.command) if flag == "--config"]

    @property
    def config_flags(self):
        return [f"--config={path}" for path in self.config_files]

    def host_file(self, inside):
        """The file on the host that is mounted at this path in the container."""
        if "working_dir" in self._settings:
            inside = f"{self._settings['working_dir']}/{inside}"
        mounts = (volume.split(":") for volume in self._settings["volumes"])
        (source,) = (source for source, target, *_ in mounts if target == inside)
        return self._folder / source
