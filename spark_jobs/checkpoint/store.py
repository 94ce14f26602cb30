"""A job's checkpoint: the folder with all that it needs to go on after a stop or a crash.

job.json                   the format, and the options that the job must keep
position.json              how far the job has come; see position.py
lock, owner                which process may commit
lake                       a token that the job's output folder holds too
offsets/ commits/ state/   Spark's own, for the jobs that run as a stream; see runtime/stream.py
metadata sources/          likewise
last/                      the last record of each key, for snapshot
range.json replayed/       the range of a replay, and how far it has come
topic-ids.json             the ids of the topics that a replay reads
rejected/                  rejected records on their way to a topic, and those too large for it

This is format 2. Format 1, of klamm 0.1.0, had no position.json, and upgrade.py makes one.
"""

import fcntl
import json
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

from spark_jobs.checkpoint.position import JobPosition
from spark_jobs.engine.folders import Folder
from spark_jobs.errors import JobError

_FORMAT = 2
# The job replaces or deletes what has one of these names, so it must have made them itself.
_OWN_NAMES = frozenset(
    (
        *("job.json", "position.json", "owner", "lake", "range.json", "topic-ids.json"),
        *("offsets", "commits", "state", "metadata", "sources", "last", "replayed", "rejected"),
    )
)


class JobCheckpoint:
    def __init__(self, folder: Folder, resources: ExitStack) -> None:
        self.folder = folder
        self._lock(resources)
        self._options = self._stored_options()
        made_in = self._options.get("format", 1)
        if made_in > _FORMAT:
            raise JobError(f"the checkpoint {folder} was made by a later release of klamm")
        self._made: set[str] = set()
        self._owner = uuid.uuid4().hex
        self.is_new = not (
            folder.has("position.json")
            or (folder / "replayed").last_batch() >= 0
            or (made_in == 1 and (folder / "offsets").last_batch() >= 0)
        )
        self.began_in_format_1 = made_in == 1 and not self.is_new
        if self.is_new:
            self._options = {"format": _FORMAT}
            self.store_options()

    def _lock(self, resources: ExitStack) -> None:
        """Keep a second job out of a local folder.

        Other file systems have no locks. There the second job stops the first, by way of `owner`.
        """
        if path := self.folder.local_path():
            path.mkdir(parents=True, exist_ok=True)
            file = resources.enter_context((path / "lock").open("a"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise JobError(f"another job is running with the checkpoint {path}") from None

    def _stored_options(self) -> dict[str, Any]:
        """Read job.json, and refuse a folder in which someone else's files have our names."""
        with suppress(ValueError):
            options = json.loads(self.folder.read("job.json") or "{}")
            if isinstance(options, dict) and options.keys() & {"format", "job"}:
                return options
        if taken := sorted(_OWN_NAMES.intersection(self.folder.names())):
            raise JobError(
                f"{self.folder} holds {taken[0]}, but is no checkpoint of klamm: "
                "give --checkpoint a folder of its own"
            )
        return {}

    def claim(self, options: Mapping[str, object]) -> None:
        """Refuse to go on from progress that was made with other options.

        An option that an earlier release did not note is taken as it is now.
        """
        for name, value in json.loads(json.dumps(options, default=str)).items():
            if self._options.setdefault(name, value) != value:
                raise self.made_with(name if name == "job" else f"--{name.replace('_', '-')}")

    def made_with(self, what: str) -> JobError:
        """The error for a job that differs in `what` from the one that made the checkpoint."""
        return JobError(
            f"the checkpoint {self.folder} was made with another {what}: "
            "run the job as it was, or give it a new --checkpoint"
        )

    def take(self) -> JobPosition | None:
        """Become the one process that may commit, and give what was last committed."""
        self.folder.write("owner", self._owner)
        text = self.folder.read("position.json")
        return None if text is None else JobPosition.from_json(text)

    def store_options(self) -> None:
        """Write the claimed options to job.json. They bind the job from its first commit on."""
        self.folder.write("job.json", json.dumps(self._options, indent=2))

    def commit(self, position: JobPosition) -> None:
        """Store the position after a batch, unless another process has taken the checkpoint."""
        if self.folder.read("owner") != self._owner:
            raise JobError(f"another job has taken over the checkpoint {self.folder}")
        self.folder.write("position.json", position.to_json())

    @cached_property
    def token(self) -> str:
        """A random name, by which an output folder says which checkpoint writes it."""
        return self.kept("lake", lambda: uuid.uuid4().hex)

    def kept(self, name: str, make: Callable[[], str]) -> str:
        """The text that an earlier run made under this name, or else a new one."""
        text = None if self.is_new and name not in self._made else self.folder.read(name)
        if text is None:
            self.folder.write(name, text := make())
            self._made.add(name)
        return text
