"""The sample worker and connectors of config/, run as the manual runs them."""

import shutil

from tests.harness.connect.worker import (
    KLAMM,
    SAMPLES,
    Worker,
    await_lines,
    lines_of,
)
from tests.harness.processes import require, run

REQUESTS = (
    '{"name":"load-kafka-config-1","config":{"connector.class":"FileStreamSource",'
    '"file":"config/server-1.properties","topic":"kafka-config-topic"}}',
    '{"name":"dump-kafka-config","config":{"connector.class":"FileStreamSink",'
    '"file":"copy-of-server-1-properties","topics":"kafka-config-topic"}}',
)


class SampleWorker(Worker):
    """It runs a file of config/ in a copy of the repository's root. Only the ports differ."""

    def __init__(self, directory, broker, sample, *files):
        super().__init__(directory, broker, None, sample, *files)
        shutil.copytree(SAMPLES, self.directory / "config")

    def command(self):
        ports = [f"{name}={self.properties[name]}" for name in ("listeners", "bootstrap.servers")]
        return [*KLAMM, "connect", *self.files, "--override", *ports]


def copy_with_curl(worker):
    url = f"http://localhost:{worker.port}/connectors"
    command = [require("curl", "curl"), "-X", "POST", "-d", "@-", url]
    for request in REQUESTS:
        reply = run([*command, "--header", "content-Type:application/json"], stdin=request)
        assert '"type":"s' in reply.stdout
    original, copy = (
        SAMPLES / "server-1.properties",
        worker.directory / "copy-of-server-1-properties",
    )
    await_lines(copy, len(lines_of(original)))
    assert copy.read_bytes() == original.read_bytes()
