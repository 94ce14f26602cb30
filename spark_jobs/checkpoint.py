"""A job's checkpoint: Spark's own files, and beside them what the job must remember.

offsets/ commits/ state/   the query that writes the results
dead-letters/              the query that writes the dead letters
replayed/                  how far a replay has come
lake                       a token that its Parquet folder holds too
job.json                   the options that give all this its meaning
schema*.json               inferred schemas
"""

import json
from collections.abc import Callable, Mapping

from spark_jobs.errors import JobError
from spark_jobs.folders import Folder


class Checkpoint:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._planned = (folder / "offsets").last_batch()
        self._committed = (folder / "commits").last_batch()
        self.is_new = self._planned < 0 and (folder / "replayed").last_batch() < 0
        self.has_results = self._committed >= 0
        self.was_interrupted = self._planned > self._committed

    def claim(self, options: Mapping[str, object]) -> None:
        """Refuse to go on from progress that was made with other options."""
        text = json.dumps(options, default=str, indent=2)
        if self.is_new:
            self.folder.write("job.json", text)
            return
        before = json.loads(self.folder.read("job.json") or "{}")
        for name, value in json.loads(text).items():
            if before.get(name) != value:
                what = name if name == "job" else f"--{name.replace('_', '-')}"
                raise JobError(
                    f"the checkpoint {self.folder} was made with another {what}: "
                    "run the job as it was, or give it a new --checkpoint"
                )

    def kept(self, name: str, make: Callable[[], str]) -> str:
        """The text that an earlier run made under this name, or else a new one."""
        text = None if self.is_new else self.folder.read(name)
        if text is None:
            self.folder.write(name, text := make())
        return text
