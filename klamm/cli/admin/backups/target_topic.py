"""One topic on the target of a restore: what is there, what it is to become, and getting it there.

`inspect` changes nothing, so every topic can be refused before any is touched.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from client.admin.admin import SET_ON_TOPIC, TOPIC
from klamm.cli.admin.backups.contents import SavedTopic
from klamm.cli.admin.backups.survey import needing
from klamm.cli.admin.backups.target_partition import TargetPartition
from klamm.cli.admin.backups.topic_settings import RESTORING, SettingsPlan, is_restoring
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.commands.topics import wait_until_led
from klamm.cli.admin.failures import CommandError, ExitStatus
from klamm.cli.admin.output import counted
from protocol.errors import Code, KafkaError
from protocol.messages.admin import configs, topics
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from protocol.names import TopicPartition

_REFUSED_SETTING = (Code.INVALID_CONFIG, Code.INVALID_REQUEST, Code.POLICY_VIOLATION)
_NEEDED = {"Read": 1 << 3, "Write": 1 << 4}  # their bits among the authorized operations


@dataclass(eq=False)
class TargetTopic:
    brokers: CommandClient
    saved: SavedTopic
    name: str
    origin: str  # see TargetPartition

    def __post_init__(self) -> None:
        self.partitions = [
            TargetPartition(self.brokers, TopicPartition(self.name, n), self.origin, each.records)
            for n, each in enumerate(self.saved.partitions)
        ]
        self.is_finished = False  # by an earlier run
        self.plan = SettingsPlan(self.saved, self.name, {}, {})
        self._count = 0  # the partitions that it has
        self._replicas = 0
        self._restoring: dict[str, str] = {}

    async def inspect(self, chosen: Mapping[str, str], replicas: int | None) -> None:
        """`chosen` and `replicas` are the user's. Raises CommandError if the topic is refused."""
        own, present = await self._look()
        if self.is_finished:
            return
        await self._check_rights()
        if not self._count:
            present = await self._plan_creation(replicas)
        elif is_restoring(own):  # those settings hide the defaults, so ask for another topic's
            own = {key: value for key, value in own.items() if key not in RESTORING}
            known, defaults = present, {}
            with suppress(KafkaError):
                defaults = _values((await self._try_creating(f"{self.name[:240]}-restore")).configs)
            present = {key: defaults.get(key, known[key]) for key in known} | own
            if not defaults:
                present = {key: present[key] for key in present if key not in RESTORING}
                self._restoring = {key: RESTORING[key] for key in RESTORING if key in known}
        self._restoring |= {key: value for key, value in RESTORING.items() if key in present}
        self.plan = SettingsPlan(self.saved, self.name, present, chosen, dict(own), self.plan.notes)
        self.plan.decide(self._replicas, self.brokers.host.clock.now_ms())
        with needing(f"AlterConfigs on the topic {self.name!r}"):
            await self._try_altering({})
            await self._drop_refused_settings()
        for key, value in own.items():
            if (new := self.plan.final.get(key, value)) != value:
                self.plan.notes.append(f"{self.name} had {key}={value}, and gets {new}.")

    async def begin(self) -> None:
        """Make the topic ready for the records."""
        admin, count = self.brokers.admin, len(self.partitions)
        settings = self.plan.final | self._restoring
        if self._count:
            await admin.alter_configs(self.name, settings)
            if self._count < count:
                await admin.grow_topic(self.name, count)
        elif not await admin.create_topic(self.name, count, self._replicas, settings):
            raise CommandError(f"Topic {self.name!r} has just been created by another client.")
        await wait_until_led(self.brokers, self.name, count)
        await self.brokers.retry(self._check_leaders_know, self.brokers.timeout_ms)

    async def finish(self) -> None:
        changes = {key: self.plan.final.get(key) for key in self._restoring}
        await self.brokers.admin.alter_configs(self.name, changes)

    async def _look(self) -> tuple[dict[str, str], dict[str, str]]:
        """If the topic exists, check its records, and return its own settings and all of them."""
        try:
            found = (await self.brokers.describe([self.name]))[self.name].partitions
        except CommandError as error:
            if error.status != ExitStatus.MISSING:
                raise
            return {}, {}
        self._count, self._replicas = len(found), min(len(each.replica_nodes) for each in found)
        if self._count > len(self.partitions):
            theirs = counted(len(self.partitions), "partition")
            raise self._refusal(f"has {self._count} partitions, and the backup has {theirs}")
        with needing(f"DescribeConfigs on the topic {self.name!r}"):
            described = (await self.brokers.admin.describe_configs([self.name])).get(self.name, ())
        own = _values(each for each in described if each.config_source == SET_ON_TOPIC)
        await self._recognize_records(is_restoring(own))
        return own, _values(described)

    async def _check_rights(self) -> None:
        """Brokers tell them also for a topic that does not exist yet."""
        request = MetadataRequest(
            topics=[MetadataRequestTopic(name=self.name)],
            allow_auto_topic_creation=False,
            include_topic_authorized_operations=True,
        )
        ask = partial(self.brokers.call_any, request)
        [answer] = (await self.brokers.retry(ask, self.brokers.timeout_ms)).topics
        allowed = answer.topic_authorized_operations  # negative if the broker does not say
        if allowed >= 0 and (lacking := [n for n, bit in _NEEDED.items() if not allowed & bit]):
            sentence = (
                f"Denied: this user lacks {' and '.join(lacking)} on the topic {self.name!r}."
            )
            raise CommandError(sentence, ExitStatus.DENIED)

    async def _recognize_records(self, was_cut_off: bool) -> None:
        existing = self.partitions[: self._count]
        starts = await self.brokers.admin.list_offsets((p.name for p in existing), EARLIEST)
        ends = await self.brokers.admin.list_offsets(starts, LATEST)
        for each in existing:
            with needing(f"Read on the topic {self.name!r}, which has records"):
                if not await each.recognize(starts[each.name], ends[each.name]):
                    raise self._refusal("has records that this restore did not write")
        if not was_cut_off and any(each.present for each in existing):
            # A partition that is empty beyond the backup's last record has had them all expire.
            lacking = [each for each in self.partitions if each.present < each.total]
            self.is_finished = all(not p.present and p.base >= p.total for p in lacking)
            for each in lacking if self.is_finished else ():
                each.base, each.present = 0, each.total

    async def _plan_creation(self, replicas: int | None) -> dict[str, str]:
        """Choose the replication factor, and return the settings that a new topic would have."""
        brokers, saved = len(self.brokers.brokers), self.saved.replication_factor
        self._replicas = replicas or min(saved, brokers)
        with needing(f"Create on the topic {self.name!r}"):
            answer = await self._try_creating(self.name)
        if answer.topic_config_error_code:
            sentence = f"Denied: this user lacks DescribeConfigs on the topic {self.name!r}."
            raise CommandError(sentence, ExitStatus.DENIED)
        if not replicas:
            with suppress(KafkaError):  # the default may be more than there are brokers
                usual = await self._try_creating(self.name, replicas=-1)
                if usual.replication_factor > self._replicas:
                    self._replicas, answer = usual.replication_factor, usual
            if self._replicas < saved:
                self.plan.notes.append(
                    f"{self.name} gets {counted(self._replicas, 'replica')} instead of {saved}, "
                    "as there are no more brokers."
                )
        return _values(answer.configs)

    async def _drop_refused_settings(self) -> None:
        """Another release of Kafka has other settings, and other ranges for them."""
        final = self.plan.final
        if not await self._why_refused(final):
            return
        for key, value in list(final.items()):
            if why := await self._why_refused({key: value}):
                if key in self.plan.chosen:
                    raise CommandError(why, ExitStatus.USAGE)
                del final[key]
                self.plan.notes.append(f"{self.name} does not get {key}={value}: {why}")
        if why := await self._why_refused(final):
            raise CommandError(f"The settings of {self.name!r} are refused: {why}")

    async def _why_refused(self, settings: Mapping[str, str]) -> str | None:
        try:
            if self._count:
                await self._try_altering(settings)
            else:
                await self._try_creating(self.name, settings)
        except KafkaError as error:
            if error.code not in _REFUSED_SETTING:
                raise
            return str(error)
        return None

    async def _try_creating(
        self, name: str, settings: Mapping[str, str] | None = None, replicas: int | None = None
    ) -> topics.CreatableTopicResult:
        given = (settings or {}).items()
        topic = topics.CreatableTopic(
            name=name,
            num_partitions=len(self.partitions),
            replication_factor=replicas or self._replicas,
            configs=[topics.CreatableTopicConfig(name=key, value=value) for key, value in given],
        )
        request = topics.CreateTopicsRequest(
            topics=[topic], timeout_ms=self.brokers.request_timeout_ms, validate_only=True
        )
        return (await self.brokers.admin.call_controller(request)).topics[0]

    async def _try_altering(self, settings: Mapping[str, str]) -> None:
        edit = configs.IncrementalAlterableConfig
        resource = configs.IncrementalAlterConfigsResource(
            resource_type=TOPIC,
            resource_name=self.name,
            configs=[edit(name=k, config_operation=0, value=v) for k, v in settings.items()],
        )
        request = configs.IncrementalAlterConfigsRequest(resources=[resource], validate_only=True)
        await self.brokers.admin.call(request, tolerated=[Code.UNKNOWN_TOPIC_OR_PARTITION])

    async def _check_leaders_know(self) -> None:
        """A leader that has not heard of the settings yet might stamp or delete records."""
        resource = configs.DescribeConfigsResource(resource_type=TOPIC, resource_name=self.name)
        for leader in {self.brokers.leader(each.name)[0] for each in self.partitions}:
            request = configs.DescribeConfigsRequest(resources=[resource])
            [result] = (await self.brokers.call(leader, request)).results
            if not is_restoring(_values(result.configs)):
                problem = f"Broker {leader} has not taken the settings of {self.name!r}."
                raise KafkaError(Code.REQUEST_TIMED_OUT, problem)

    def _refusal(self, problem: str) -> CommandError:
        return CommandError(
            f"Topic {self.name!r} {problem}. Delete it, or restore under another name by adding "
            f"{self.saved.name}=NAME."
        )


def _values(
    described: Iterable[configs.DescribeConfigsResourceResult | topics.CreatableTopicConfigs]
    | None,
) -> dict[str, str]:
    return {each.name: each.value for each in described or () if each.value is not None}
