"""Runs a connector, whose job is to split the work into tasks' configs."""

from connect import catalog, states
from connect.running.runner import Job
from connect.tables import Changes
from klamm.connector import Connector, DataError


class ConnectorJob(Job):
    async def work(self) -> None:
        runner, known = self.runner, self.runner.shared.catalog
        name = runner.unit.connector
        target = known.target(name)
        if target == catalog.STOPPED or (target == catalog.PAUSED and not known.tasks(name)):
            runner.report(target)
            return
        connector = await runner.strand(self._start)
        while not runner.stopping.is_set():
            await self._publish(await runner.strand(lambda: self._split(connector)))
            if target == catalog.PAUSED:  # its tasks must not resume with an earlier config
                runner.report(states.PAUSED)
                return
            runner.report(states.RUNNING)
            await runner.rest(connector.split_interval_s)

    def _start(self) -> Connector:
        connector = self.plan.connector.make()
        self.runner.started.callback(connector.stop)
        connector.start()
        return connector

    def _split(self, connector: Connector) -> list[dict[str, str]]:
        most = self.plan.common["tasks.max"]
        shares = list(connector.split(most))
        if len(shares) > most:
            raise DataError(f"The connector made {len(shares)} tasks, but tasks.max is {most}")
        task = f"{connector.task.__module__}.{connector.task.__name__}"
        common = self.runner.given | {"task.class": task}
        return [common | {k: _as_text(v) for k, v in share.items()} for share in shares]

    async def _publish(self, configs: list[dict[str, str]]) -> None:
        runner, known = self.runner, self.runner.shared.catalog

        def decide() -> Changes:
            current = known.version(runner.unit) == runner.version
            return known.splitting(runner.unit.connector, configs) if current else {}

        await known.table.change(decide)


def _as_text(value: object) -> str:
    """What an Option of the value's type parses back."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "" if value is None else str(value)
