"""A real `klamm serve` process."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.harness.servers.server import Server, as_properties


class Broker(Server):
    """`Broker(path, {"num.partitions": 3})` and `Broker(path, num_partitions=3)` are the same.

    `program` is the `klamm` command. Changes to it and to `properties` count from the next start.
    """

    def __init__(
        self,
        directory: Path | str,
        properties: Mapping[str, object] | None = None,
        *,
        program: Sequence[object] = (sys.executable, "-P", "-m", "klamm"),
        adopt: bool = False,
        **named: object,
    ) -> None:
        super().__init__(directory)
        self.program = program
        self.adopt = adopt
        self.properties = as_properties(
            {"listeners": f"PLAINTEXT://{self.address}", "log.dirs": self.data},
            properties,
            {name.replace("_", "."): value for name, value in named.items()},
        )

    def command(self) -> Sequence[object]:
        command = [*self.program, "serve", *["--adopt"] * self.adopt]
        for name, value in as_properties(self.properties).items():
            command += ["--override", f"{name}={value}"]
        return command

    def accepts_clients(self) -> bool:
        return self.has_logged(" is ready on ")
