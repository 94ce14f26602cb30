"""A real `klamm mirror` process, and the real MirrorMaker 2."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.harness.java import jars, java
from tests.harness.servers import kafka
from tests.harness.servers.server import Server, as_properties, write_properties


def mirror_maker_jars() -> Path:
    artifacts = [f"org.apache.kafka:connect-{x}:{kafka.VERSION}" for x in ("mirror", "runtime")]
    return jars(f"mirror-maker-{kafka.VERSION}", [*artifacts, "org.slf4j:slf4j-reload4j:1.7.36"])


class Mirror(Server):
    """The flow A->B. Changes to `properties` take effect at the next start."""

    def __init__(
        self,
        directory: Path | str,
        source: str,
        target: str,
        properties: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(directory)
        clusters = {
            "clusters": "A, B",
            "A.bootstrap.servers": source,
            "B.bootstrap.servers": target,
        }
        self.properties = as_properties(clusters, {"A->B.enabled": True}, properties)

    def write_file(self) -> Path:
        return write_properties(self.directory / "mm2.properties", as_properties(self.properties))

    def command(self) -> Sequence[object]:
        return [sys.executable, "-P", "-m", "klamm", "mirror", self.write_file()]

    def accepts_clients(self) -> bool:
        return self.has_logged("A->B is running")


class MirrorMaker(Mirror):
    """With the heap and collector that connect-mirror-maker.sh chooses."""

    def command(self) -> Sequence[object]:
        logging = Path(kafka.__file__).with_name("log4j.properties").as_uri()
        return [
            *(java(), "-server", "-Xms256M", "-Xmx2G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"),
            *(f"-Dlog4j.configuration={logging}", "-Dlog.level=INFO"),
            *("-cp", mirror_maker_jars() / "*", "org.apache.kafka.connect.mirror.MirrorMaker"),
            self.write_file(),
        ]

    def accepts_clients(self) -> bool:
        return self.has_logged("Kafka MirrorMaker started")
