"""A folder of Parquet that Spark's file sink writes exactly once.

The sink lists each batch's files in `_spark_metadata`, and Spark reads only those. Two things are
left to us. The sink skips a batch whose number it has seen, so a folder and a checkpoint must
belong together. And the files of a killed batch stay, where every other reader would count them.
"""

import json
import re
import uuid

from spark_jobs.checkpoint import Checkpoint
from spark_jobs.errors import JobError
from spark_jobs.folders import Folder

_OWNER = "_klamm_checkpoint"
_TYPES = "_klamm_types"


class Lake:
    def __init__(self, folder: Folder, checkpoint: Checkpoint) -> None:
        self._folder = folder
        self._log = folder / "_spark_metadata"
        has_batches = self._log.last_batch() >= 0
        if checkpoint.is_new:
            require_unused(folder, has_batches)
        elif checkpoint.has_results and not has_batches:
            raise JobError(
                f"{folder} has lost what this checkpoint wrote: "
                "give a new --checkpoint to write it again"
            )
        token = checkpoint.kept("lake", lambda: uuid.uuid4().hex)
        owner = None if checkpoint.is_new else folder.read(_OWNER)
        if owner is None:
            folder.write(_OWNER, token)
            folder.write(_TYPES, "{}")
        elif owner != token:
            raise JobError(f"{folder} was written with another --checkpoint: give that one")
        self._suspects = folder.data_files() if checkpoint.was_interrupted else []

    def hold_types(self, types: dict[str, str]) -> None:
        """Columns may come and go, but files that disagree on a type cannot be read together."""
        known = json.loads(self._folder.read(_TYPES) or "{}")
        for name, kind in types.items():
            if known.setdefault(name, kind) != kind:
                raise JobError(
                    f"{self._folder} has {name} as {known[name].upper()}, not {kind.upper()}: "
                    "give a new --output and --checkpoint"
                )
        self._folder.write(_TYPES, json.dumps(known))

    def sweep(self) -> None:
        """Delete what a killed batch left.

        Call it once that batch has been redone: until then, its files may be a living job's.
        """
        if not self._suspects:
            return
        committed = self._committed_names()
        for folder, name in self._suspects:
            if name not in committed:
                folder.delete(name)
        self._suspects = []

    def _committed_names(self) -> set[str]:
        """From the last batch back to a compacted entry, which holds all that came before it."""
        names: set[str] = set()
        for batch in range(self._log.last_batch(), -1, -1):
            compacted = self._log.read(f"{batch}.compact")
            entry = compacted or self._log.read(str(batch))
            if entry is None:
                raise JobError(f"{self._log} has lost the entry of batch {batch}")
            names.update(re.findall(r'/(part-[^/"]+)"', entry))
            if compacted:
                break
        return names


def require_unused(folder: Folder, has_batches: bool = False) -> None:
    if has_batches or any(not name.startswith(("_", ".")) for name in folder.names()):
        raise JobError(
            f"{folder} holds files that this checkpoint did not write: "
            "give the --checkpoint that did, or an empty --output"
        )
