"""Plug-ins as a user would write them. Workers find them on plugin.path."""

import sys
import threading
import time
from pathlib import Path

from klamm.connector import (
    ConfigError,
    Option,
    RetriableError,
    Schema,
    SinkConnector,
    SinkTask,
    SourceConnector,
    SourceRecord,
    SourceTask,
    Struct,
    Transform,
)

COUNT = Schema("struct", name="count", fields={"lane": Schema("int32"), "n": Schema("int64")})


class CountTask(SourceTask):
    def start(self):
        self.lane = {"lane": self.config["lane"]}
        self.count = (self.context.offset(self.lane) or {"count": 0})["count"]

    def poll(self):
        while self.count < self.config["up.to"]:
            self.count += 1
            yield SourceRecord(
                self.config["topic"],
                Struct(COUNT, self.lane, n=self.count),
                headers=[("from", self.context.connector)],
                source_partition=self.lane,
                source_offset={"count": self.count},
            )


class Count(SourceConnector):
    version = "1.2"
    task = CountTask
    options = (Option("topic"), Option("up.to", int, 3, least=0), Option("lane", int, 0))

    def check(self):
        if self.config["up.to"] == 13:
            raise ConfigError("up.to", "that is unlucky")

    def split(self, max_tasks):
        return [{"lane": lane} for lane in range(max_tasks)]


class TroubleTask(SourceTask):
    def poll(self):
        if self.config["does"] == "hang":
            threading.Event().wait()
        if self.config["does"] == "exit":
            sys.exit(3)
        if not Path(self.config["until"]).exists():
            raise ConnectionError(f"login with {self.config['pin']} refused")


class Trouble(SourceConnector):
    task = TroubleTask
    options = (Option("does"), Option("until", str, "never"), Option("pin", str, "", secret=True))


class Tables(SourceConnector):
    """A task for each file in a folder."""

    task = CountTask
    options = (*Count.options, Option("folder", Path))
    split_interval_s = 0.05

    def split(self, max_tasks):
        return [{"lane": file.name} for file in sorted(self.config["folder"].iterdir())]


class HoardTask(SinkTask):
    """It refuses its first batch once, and writes only when it is flushed."""

    def start(self):
        self.held, self.refused = [], False

    def put(self, records):
        if not self.refused:
            self.refused = True
            raise RetriableError("not yet")
        self.held += (f"{r.topic} {r.offset} {r.key} {r.value} {r.headers}\n" for r in records)

    def flush(self):
        with self.context.open(self.config["file"], "a") as file:
            file.write("".join(self.held).encode())
        self.held = []


class Hoard(SinkConnector):
    task = HoardTask


class Shout(Transform):
    options = (Option("suffix", str, ""),)

    def apply(self, record):
        if record.value == "hush":
            return None
        record.value = record.value.upper() + self.config["suffix"]
        return record


class Flaky(Transform):
    """Every other call fails, after it has changed the record."""

    calls = 0

    def apply(self, record):
        self.calls += 1
        record.value += "+"
        if self.calls % 2:
            raise RetriableError("busy")
        return record


class Slow(Transform):
    """About 5,000 records a second, so that a test can act in the middle of a file."""

    calls = 0

    def apply(self, record):
        self.calls += 1
        if not self.calls % 50:
            time.sleep(0.01)
        return record
