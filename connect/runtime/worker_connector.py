"""Runs a connector, whose job is to split the work into tasks' configs."""

from client.table import Changes
from connect.runtime.runner import Job
from connect.storage import config_store, status_store
from klamm.connector import Connector, DataError


class WorkerConnector(Job):
    async def work(self) -> None:
        runner, known = self.runner, self.runner.services.config_store
        name = runner.unit.connector
        target = known.target(name)
        if target == config_store.STOPPED or (
            target == config_store.PAUSED and not known.tasks(name)
        ):
            runner.report(target)
            return
        connector = await runner.thread(self._start)
        while not runner.stopping.is_set():
            await self._publish(await runner.thread(lambda: self._split(connector)))
            if target == config_store.PAUSED:  # its tasks must not resume with an earlier config
                runner.report(status_store.PAUSED)
                return
            runner.report(status_store.RUNNING)
            await runner.sleep(connector.split_interval_s)

    def _start(self) -> Connector:
        connector = self.connector_config.connector.make()
        self.runner.started.callback(connector.stop)
        connector.start()
        return connector

    def _split(self, connector: Connector) -> list[dict[str, str]]:
        most = self.connector_config.common["tasks.max"]
        shares = list(connector.split(most))
        if len(shares) > most:
            raise DataError(f"The connector made {len(shares)} tasks, but tasks.max is {most}")
        task = f"{connector.task.__module__}.{connector.task.__name__}"
        common = self.runner.given | {"task.class": task}
        return [common | {k: _as_text(v) for k, v in share.items()} for share in shares]

    async def _publish(self, configs: list[dict[str, str]]) -> None:
        runner, known = self.runner, self.runner.services.config_store

        def decide() -> Changes:
            current = known.version(runner.unit) == runner.version
            return known.put_task_configs(runner.unit.connector, configs) if current else {}

        await known.table.change(decide)


def _as_text(value: object) -> str:
    """What an Option of the value's type parses back."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "" if value is None else str(value)
