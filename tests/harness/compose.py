"""The services of docker-compose.yml."""

import os
import shutil

import yaml

from tests.harness.cache import cache_directory
from tests.harness.checkout import CHECKOUT
from tests.harness.processes import require, run


def compose_command():
    if shutil.which("docker") and not run(["docker", "compose", "version"], check=False).returncode:
        return ["docker", "compose"]
    prefix = cache_directory() / "docker-compose"
    program = shutil.which("docker-compose") or prefix / "bin" / "docker-compose"
    if not os.path.exists(program):
        micromamba = require("micromamba", "Docker Compose, or micromamba to have it fetched")
        create = ["create", "--yes", "--override-channels", "--channel", "conda-forge"]
        run([micromamba, *create, "--prefix", prefix, "docker-compose"])
    return [program]


def read_services():
    """The services that `docker compose up` starts, with ports and volumes in the long syntax.

    Debian 12 has no Compose that reads the file. A conformance test shows that Compose agrees.
    """
    file = yaml.safe_load((CHECKOUT / "docker-compose.yml").read_text())
    return {
        name: service
        | {
            "ports": [_port(text) for text in service.get("ports", ())],
            "volumes": [_volume(text, file["volumes"]) for text in service["volumes"]],
        }
        for name, service in file["services"].items()
        if "profiles" not in service
    }


def _port(text):
    host_ip, published, target = text.split(":")
    return {"host_ip": host_ip, "published": published, "target": int(target)}


def _volume(text, named):
    source, target = text.split(":")
    return {"type": "volume" if source in named else "bind", "source": source, "target": target}
