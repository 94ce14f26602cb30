"""Keeps a flow's subjects copied, so that a record's schema reaches the target before the record.

A round compares every subject. Between rounds, and before records are written, one request asks the
source whether it has given a new id. The records wait for that, but not for a registry that is
down: a copy of the data is worth having even while its schemas lag.
"""

import asyncio
import logging
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from functools import partial

from connect.mirror.config import Flow
from connect.mirror.naming import copied_subject
from connect.mirror.problem_log import ProblemLog
from connect.mirror.subjects import SchemaConflictError, SubjectCopier
from connect.runtime.task_thread import TaskThread
from host import Clock
from serdes.client.client import SchemaRegistryClient
from serdes.client.config import RegistryClientConfig
from serdes.client.transport import RegistryRefusalError, RegistryUnavailableError

log = logging.getLogger(__name__)

_IDLE_S = 1  # between two questions for new ids while no records come
_BUSY_S = 0.025  # the least time between two while they do
_LONGEST_DELAY_S = 5  # of records
_RETRY_S = 0.2  # enough to replace a connection that the registry has closed


class SchemaSync:
    def __init__(
        self, flow: Flow, source: RegistryClientConfig, target: RegistryClientConfig, clock: Clock
    ) -> None:
        clients = (SchemaRegistryClient(each, retry_s=_RETRY_S) for each in (source, target))
        self._copier = SubjectCopier(flow, *clients)
        self._flow = flow
        self._thread = TaskThread(f"schemas of {flow}")
        self._problems = ProblemLog(f"{flow}: schemas are not being copied", clock)
        self._conflicts = ProblemLog(str(flow), clock)
        self._is_behind = False  # a registry has failed or was too slow, so records do not wait
        self._has_tried = asyncio.Event()  # the first round has ended, in whatever way
        self._is_wanted = asyncio.Event()
        self._next_check = asyncio.Event()  # set once a check that has yet to start is done
        self._topics: set[str] = set()  # those that have brought records
        self._due: dict[str, None] = {}  # the subjects that the next check is to copy

    async def compare(self) -> None:
        """Compare all subjects at each interval, and soon again after a failure."""
        while True:
            try:
                await self._attempt(self._round())
            finally:  # records must not wait for ever if the answers are not a registry's
                self._has_tried.set()
            for _ in range(self._flow.settings.sync_schemas_s):
                await asyncio.sleep(1)
                if self._is_behind:
                    break

    async def follow(self) -> None:
        """Copy new ids whenever records wait for them, and now and then."""
        await self._has_tried.wait()
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_wanted.wait(), _IDLE_S)
            self._is_wanted.clear()
            done, self._next_check = self._next_check, asyncio.Event()
            if not self._is_behind:
                await self._attempt(self._check())
            done.set()
            await asyncio.sleep(_BUSY_S)

    async def await_first_round(self) -> None:
        log.info("%s: comparing the subjects before it copies records", self._flow)
        await self._has_tried.wait()

    async def catch_up(self, topics: Iterable[str]) -> None:
        """Return once the schemas of the records just read from these topics are at the target.

        A topic's first records may have a schema whose id is old, so its subjects are asked for.
        """
        for topic in set(topics) - self._topics:
            self._topics.add(topic)
            subjects = f"{topic}-key", f"{topic}-value"
            self._due |= {each: None for each in subjects if copied_subject(self._flow, each)}
        if self._is_behind:
            return
        self._is_wanted.set()
        try:
            await asyncio.wait_for(self._next_check.wait(), _LONGEST_DELAY_S)
        except TimeoutError:
            self._fall_behind(f"A registry has taken over {_LONGEST_DELAY_S} s.")

    async def finish(self) -> None:
        """Wait for the subject that is being copied, so that it is not left in the mode IMPORT."""
        await self._attempt(self._thread(self._copier.restore_modes))

    async def _attempt(self, work: Awaitable[None]) -> None:
        try:
            await work
        except (RegistryUnavailableError, RegistryRefusalError) as error:
            self._fall_behind(str(error))

    def _fall_behind(self, cause: str) -> None:
        self._is_behind = True
        self._problems.report(f"{cause} Records are copied meanwhile, ahead of their schemas.")

    async def _round(self) -> None:
        """Each subject is a call of its own on the thread, so that a check can come in between."""
        offset: int | None = 0
        subjects, before = [], self._copier.imported
        while offset is not None:
            page, offset = await self._thread(partial(self._copier.survey, offset))
            subjects += page
        failed = [each for each in subjects if not await self._copy(each, reports=False)]
        for subject in failed:  # a version can be deleted only after those that refer to it
            await self._copy(subject, reports=True)
        await self._thread(self._copier.end_round)
        self._is_behind = False
        self._problems.over()
        if (count := self._copier.imported - before) or not self._has_tried.is_set():
            log.info("%s: has compared the subjects, and copied %d versions", self._flow, count)

    async def _check(self) -> None:
        while (subjects := await self._thread(self._copier.subjects_of_next_id)) is not None:
            self._due |= dict.fromkeys(subjects)
        due, self._due = self._due, {}
        for subject in due:
            await self._copy(subject, reports=True)

    async def _copy(self, subject: str, reports: bool) -> bool:
        try:
            await self._thread(partial(self._copier.copy, subject))
        except (SchemaConflictError, RegistryRefusalError) as error:
            if reports:
                self._conflicts.report(f"cannot copy the subject {subject!r}: {error}")
            return False
        return True
