"""Folders on any file system that Spark can write, through Hadoop's interface to them.

A name may have slashes, and then leads into the folders below.
"""

import copy
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from spark_jobs.engine import jvm


class Folder:
    def __init__(self, spark: SparkSession, path: str) -> None:
        self._spark = spark
        self._hadoop = jvm.view().org.apache.hadoop.fs
        self._new_path = self._hadoop.Path
        given = self._new_path(path)
        self._system = given.getFileSystem(jvm.hadoop_conf(spark))
        self._path = self._system.makeQualified(given)
        self._is_local = self._path.toUri().getScheme() == "file"
        if self._is_local:  # without the checksum files, which no rename could change in one step
            self._system = self._system.getRawFileSystem()

    def __str__(self) -> str:
        return str(self._path.toString())

    def __truediv__(self, name: str) -> "Folder":
        return self._at(self._child(name))

    def beside(self, suffix: str) -> "Folder":
        """The folder next to this one whose name has the suffix as well."""
        return self._at(self._path.suffix(suffix))

    def local_path(self) -> Path | None:
        return Path(self._path.toUri().getPath()) if self._is_local else None

    def uri(self, name: str) -> str:
        return str(self._child(name).toUri().toString())

    def has(self, name: str) -> bool:
        return bool(self._system.exists(self._child(name)))

    def status(self, name: str) -> Any:
        """Hadoop's FileStatus."""
        return self._system.getFileStatus(self._child(name))

    def names(self) -> list[str]:
        """The names of its files and folders. A folder that does not exist holds nothing."""
        if not self._system.exists(self._path):
            return []
        return sorted(each.getPath().getName() for each in self._system.listStatus(self._path))

    def last_batch(self) -> int:
        """The highest number among the files of one of Spark's logs, or -1."""
        stems = (name.removesuffix(".compact") for name in self.names())
        return max((int(stem) for stem in stems if stem.isdecimal()), default=-1)

    def data_files(self) -> list[str]:
        """The Parquet files that a reader would see, here and in the folders of partitions."""
        found = []
        for name in self.names():
            if "=" in name and not name.endswith(".parquet"):
                found += [f"{name}/{inner}" for inner in (self / name).data_files()]
            elif name.endswith(".parquet") and not name.startswith(("_", ".")):
                found.append(name)
        return found

    def parquet(self, names: Sequence[str]) -> DataFrame:
        """These files or folders, with every column that any of them has."""
        # Spark takes a path for a pattern. With its option to turn that off, it reads each of n
        # paths n times if they have a character such as `[`, so these are escaped instead.
        paths = (re.sub(r"[][{}*?\\]", r"\\\g<0>", f"{self}/{name}") for name in names)
        return self._spark.read.option("mergeSchema", True).parquet(*paths)

    def is_whole_parquet(self, name: str) -> bool:
        """Whether a file ends with Parquet's mark, which it lacks if its writer was killed."""
        size = self.status(name).getLen()
        return size > 8 and self._bytes(name, size - 4) == b"PAR1"

    def read(self, name: str) -> str | None:
        return self._bytes(name, 0).decode() if self.has(name) else None

    def write(self, name: str, text: str) -> None:
        """Replace a file in one step, so that after a crash it is as it was, or whole."""
        stream = self._system.create(self._child(hidden := _hidden(name, "new")), True)
        try:
            stream.write(text.encode())
            stream.hsync()
        finally:
            stream.close()
        self.move(hidden, self, name)

    def move(self, name: str, target: "Folder", new_name: str) -> None:
        """Move a file in one step, even where a file of the new name exists."""
        old, new = self._child(name), target._child(new_name)
        self._system.mkdirs(new.getParent())
        if self._is_local:
            target._delete(_hidden(new_name, "crc"))
        elif self._system.exists(new):
            arrays = jvm.view().java.lang.reflect.Array
            overwrite = self._hadoop.Options.Rename.OVERWRITE
            options = arrays.newInstance(overwrite.getDeclaringClass(), 1)
            options[0] = overwrite
            context = self._hadoop.FileContext.getFileContext(new.toUri(), self._system.getConf())
            context.rename(old, new, options)
            return
        if not self._system.rename(old, new):
            raise OSError(f"could not move {name} from {self} to {target}")

    def delete(self, name: str) -> None:
        self._delete(name)
        if self._is_local:
            self._delete(_hidden(name, "crc"))

    def _delete(self, name: str) -> None:
        self._system.delete(self._child(name), True)

    def _bytes(self, name: str, start: int) -> bytes:
        stream = self._system.open(self._child(name))
        try:
            stream.seek(start)
            return bytes(stream.readAllBytes())
        finally:
            stream.close()

    def _at(self, path: Any) -> "Folder":
        folder = copy.copy(self)
        folder._path = path
        return folder

    def _child(self, name: str) -> Any:
        return self._new_path(self._path, self._new_path(None, None, name))


def _hidden(name: str, extension: str) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, f".{base}.{extension}")
