"""Folders on any file system that Spark can write, through Hadoop's interface to them."""

from typing import Any

from pyspark.sql import SparkSession


class Folder:
    def __init__(self, spark: SparkSession, path: Any) -> None:
        """`path` is text, or Hadoop's Path."""
        jvm: Any = spark._jvm
        self._spark = spark
        self._new_path = jvm.org.apache.hadoop.fs.Path
        given = self._new_path(path) if isinstance(path, str) else path
        self._system = given.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())
        self._path = self._system.makeQualified(given)

    def __str__(self) -> str:
        return str(self._path.toString())

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self._spark, self._child(name))

    def names(self) -> list[str]:
        """What it holds. A folder that does not exist holds nothing."""
        return [status.getPath().getName() for status in self._listing()]

    def last_batch(self) -> int:
        """The highest number among the files of one of Spark's logs, or -1."""
        stems = (name.removesuffix(".compact") for name in self.names())
        return max((int(stem) for stem in stems if stem.isdecimal()), default=-1)

    def data_files(self) -> list[tuple["Folder", str]]:
        """The files that Spark's tasks have written, here and in the folders of partitions."""
        found = []
        for name in self.names():
            if "=" in name:
                found += (self / name).data_files()
            elif name.startswith("part-") and name.endswith(".parquet"):
                found.append((self, name))
        return found

    def read(self, name: str) -> str | None:
        if not self._system.exists(self._child(name)):
            return None
        stream = self._system.open(self._child(name))
        try:
            return bytes(stream.readAllBytes()).decode()
        finally:
            stream.close()

    def write(self, name: str, text: str) -> None:
        """After a crash the file is whole or absent."""
        stream = self._system.create(self._child(f".{name}.new"), True)
        try:
            stream.write(text.encode())
        finally:
            stream.close()
        self.delete(name)
        self.move(f".{name}.new", self, name)

    def move(self, name: str, target: "Folder", new_name: str) -> None:
        if not self._system.rename(self._child(name), target._child(new_name)):
            raise OSError(f"could not move {name} from {self} to {target}")

    def delete(self, name: str) -> None:
        self._system.delete(self._child(name), True)

    def _listing(self) -> Any:
        return self._system.listStatus(self._path) if self._system.exists(self._path) else ()

    def _child(self, name: str) -> Any:
        return self._new_path(self._path, self._new_path(None, None, name))
