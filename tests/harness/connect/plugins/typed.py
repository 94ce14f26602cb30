"""Connectors that hand over values with their schemas, through files of pickles."""

import pickle
from pathlib import Path

from klamm.connector import Option, SinkConnector, SinkTask, SourceConnector, SourceTask


class UnpickleTask(SourceTask):
    def start(self):
        self.records = pickle.loads(self.config["file"].read_bytes())

    def poll(self):
        records, self.records = self.records[:2000], self.records[2000:]
        return records


class Unpickle(SourceConnector):
    task = UnpickleTask
    options = (Option("file", Path),)


class PickleTask(SinkTask):
    def put(self, records):
        with self.config["file"].open("a") as file:
            file.writelines(pickle.dumps(record).hex() + "\n" for record in records)


class Pickle(SinkConnector):
    task = PickleTask
    options = (Option("file", Path),)


class DiscardTask(SinkTask):
    def put(self, records):
        pass


class Discard(SinkConnector):
    task = DiscardTask
