"""`KafkaBroker` and `KafkaCluster`: what a test can do with its brokers.

Each method checks its arguments, and sends them as a command to `klamm/_testbed/commands.py`, which
runs in a child process.
"""

import json
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import klamm.testing._arguments as check
from klamm.testing._child import BrokerError, BrokerProcess, tail
from klamm.testing._security import Acl, ClientSettings, acl_fields, login_fields
from klamm.testing._waiting import attempts

if TYPE_CHECKING:
    from datetime import timedelta

Data: TypeAlias = bytes | str | Mapping[str, Any] | list[Any] | None
Headers: TypeAlias = Mapping[str, Data] | Iterable[tuple[str, Data]] | None


class LeftoverClientWarning(UserWarning):
    """A client was still connected at a reset, so it may disturb the next test."""


@dataclass(frozen=True, kw_only=True)
class Record:
    """A record in a topic."""

    partition: int
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]

    def json(self) -> Any:
        """Return the value, read as JSON. A tombstone gives None."""
        try:
            return None if self.value is None else json.loads(self.value)
        except ValueError as error:
            place = f"offset {self.offset} of partition {self.partition}"
            shown = f"{self.value!r:.100}"
            raise ValueError(f"The value at {place} is not JSON: {shown} ({error}).") from None


class Brokers:
    """What one broker and a cluster have in common. Any thread may call the methods."""

    _count: ClassVar[int]

    def __init__(
        self,
        properties: Mapping[str, object] | None = None,
        *,
        users: Mapping[str, str] | Iterable[str] | None = None,
        tls: bool = False,
        client_certificates: bool = False,
        acls: Iterable[Acl] | None = None,
    ) -> None:
        """`properties` are a broker's, under Kafka's names. Nothing runs until `with`.

        `users` are names, or a dict of names and passwords. They log in by SASL, or with
        `client_certificates` by TLS. With `acls`, even none, all that they do not allow is denied.
        """
        self._properties = check.settings(properties)
        self._logins = login_fields(users, tls, client_certificates)
        self._acls = None if acls is None else acl_fields(acls)
        self._child: BrokerProcess | None = None
        self._addresses: list[str] = []
        self._entered = False

    def __enter__(self) -> Self:
        self._launch()
        try:
            self._open()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._entered = False
        if self._child:
            self._child.close()
        if error and not isinstance(error, GeneratorExit) and (log := tail(self.log())):
            error.add_note(f"klamm's log:\n{log}")

    async def __aenter__(self) -> Self:
        import asyncio  # loaded by now, and at the top it would cost every other test 40 ms

        self._launch()
        try:
            await asyncio.to_thread(self._open)
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)  # it is brief, and must not be cancelled

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {','.join(self._addresses) or 'not started'}>"

    @property
    def bootstrap_servers(self) -> str:
        """The brokers' `host:port`, with commas between, for any client. A restart keeps them."""
        self._running_child()
        return ",".join(self._addresses)

    def log(self) -> str:
        """Return all that the brokers have logged since their start, or their last reset."""
        return self._child.log() if self._child else ""

    def client(
        self, user: str | None = None, *, mechanism: str | None = None, password: str | None = None
    ) -> ClientSettings:
        """Return the settings with which a user connects. The only user need not be named.

        `mechanism` is SCRAM-SHA-512 (the default), SCRAM-SHA-256 or PLAIN. Give a `password` to
        try a wrong one.
        """
        given = {"user": user, "mechanism": mechanism, "password": password}
        fields = {what: check.optional_name(what, value) for what, value in given.items()}
        return ClientSettings(**self._call("client", **fields))

    def add_acls(self, *acls: Acl) -> None:
        """Add ACLs, and return once they are in force."""
        self._call("change_acls", acls=acl_fields(acls), add=True)

    def remove_acls(self, *acls: Acl) -> None:
        """Remove ACLs, and return once no broker goes by them."""
        self._call("change_acls", acls=acl_fields(acls), add=False)

    def advance_clock(
        self, seconds: "float | timedelta", *, silent: bool | Iterable[str] = False
    ) -> None:
        """Let time pass at the brokers, and return once all that follows from it can be seen.

        That covers retention, compaction, sessions, record locks, transactions and offsets. A
        member that is still connected keeps its session, unless it is `silent`: True means every
        member, and a list those with these client ids.
        """
        ids = silent if isinstance(silent, bool) else check.names("silent", silent)
        self._call("advance_clock", step_ms=check.jump_ms(seconds), silent=ids)

    def now_ms(self) -> int:
        """Return the brokers' time, in milliseconds since 1970."""
        return int(self._call("now_ms"))

    def reset(self, *, keep_clients: Iterable[str] = ()) -> None:
        """Make the brokers and their registries as they were at the start, on the same ports.

        Warns of any client that is still connected, unless its client id is in `keep_clients`.
        """
        left = self._call("reset", keep_clients=check.names("keep_clients", keep_clients))
        self._running_child().forget_log()
        if left:
            warnings.warn(
                f"Clients with the ids {left} were still connected at the reset. They will "
                "connect again, and may write records or join groups in the next test. Close "
                "them, or name them in keep_clients.",
                LeftoverClientWarning,
                stacklevel=2,
            )

    def create_topic(
        self,
        topic: str,
        partitions: int | None = None,
        *,
        replication_factor: int | None = None,
        config: Mapping[str, object] | None = None,
    ) -> None:
        """Create a topic, and return once it can be used. None means the broker's default."""
        self._call(
            "create_topic",
            topic=check.name("topic", topic),
            partitions=check.optional_integer("partitions", partitions, 1, 31),
            replicas=check.optional_integer("replication_factor", replication_factor, 1, 15),
            config=check.settings(config),
        )

    def delete_topic(self, topic: str) -> bool:
        """Delete a topic with its groups' offsets, and say whether it was there."""
        return bool(self._call("delete_topic", topic=check.name("topic", topic)))

    def produce(
        self,
        topic: str,
        *values: Data,
        key: Data = None,
        headers: Headers = (),
        partition: int | None = None,
        timestamp_ms: int | None = None,
    ) -> None:
        """Write a record for each value, creating the topic if need be.

        Text goes as UTF-8, and a dict or a list as JSON.

        Without `partition`, a key goes where Java's producer would put it, and records without a
        key go to each partition in turn.
        """
        self._call(
            "produce",
            topic=check.name("topic", topic),
            values=[check.encoded(value) for value in values],
            key=check.encoded(key),
            headers=check.headers(headers),
            partition=check.optional_integer("partition", partition, 0, 31),
            timestamp_ms=check.optional_integer("timestamp_ms", timestamp_ms, 0, 63),
        )

    def read(self, topic: str, *, at_least: int = 0, timeout_s: float = 10) -> list[Record]:
        """All of a topic's committed records, by partition and then by offset.

        A topic that does not exist has none. Waits until there are `at_least` so many, and
        raises TimeoutError after `timeout_s`.
        """
        required = not check.integer("at_least", at_least, 0, 63)
        records: list[Record] = []
        positions: list[int] = []
        for _ in attempts(check.seconds("timeout_s", timeout_s)):
            rows, positions = self._call(
                "read", topic=check.topic(topic), positions=positions, required=required
            )
            records += (_record(*row) for row in rows)
            if len(records) >= at_least:
                return sorted(records, key=lambda record: (record.partition, record.offset))
        found = f"has {len(records)} of {at_least} records" if positions else "is missing"
        raise TimeoutError(f"After {timeout_s:g} s, the topic {topic!r} {found}.")

    def committed(self, group: str) -> dict[tuple[str, int], int]:
        """Return the offsets that a group has committed, by topic and partition.

        For a share group they are the start offsets, before which every record is finished.
        """
        rows = self._call("committed", group=check.name("group", group))
        return {(topic, partition): offset for topic, partition, offset in rows}

    def lag(self, group: str) -> dict[tuple[str, int], int]:
        """Return how many offsets a group has yet to finish, as `klamm groups lag` counts them."""
        rows = self._call("lag", group=check.name("group", group))
        return {(topic, partition): lag for topic, partition, lag in rows}

    def fail_next(
        self,
        api: str,
        error: str,
        *,
        count: int = 1,
        topic: str | None = None,
        client_id: str | None = None,
    ) -> None:
        """Refuse clients' next requests of one kind: `fail_next("Produce", "INVALID_RECORD")`.

        Like the other faults, it can be limited to one `topic`, one `client_id` or both.
        """
        self._fault("fail", api, count, topic, client_id, error=check.name("error", error))

    def drop_next(
        self,
        api: str,
        *,
        count: int = 1,
        handled: bool = False,
        topic: str | None = None,
        client_id: str | None = None,
    ) -> None:
        """Hang up on such requests. If `handled` they take effect, and only the reply is lost."""
        self._fault("drop", api, count, topic, client_id, handled=bool(handled))

    def delay_next(
        self,
        api: str,
        delay_s: float,
        *,
        count: int = 1,
        topic: str | None = None,
        client_id: str | None = None,
    ) -> None:
        """Make such requests wait before they are handled."""
        self._fault(
            "delay", api, count, topic, client_id, delay_s=check.seconds("delay_s", delay_s)
        )

    def clear_faults(self) -> int:
        """Forget the faults that have yet to strike, and return how many they were."""
        return int(self._call("clear_faults"))

    def _fault(
        self, kind: str, api: str, count: int, topic: object, client_id: object, **details: object
    ) -> None:
        self._call(
            kind,
            api=check.name("api", api),
            count=check.integer("count", count, 1, 63),
            topic=None if topic is None else check.topic(topic),
            client_id=check.optional_name("client_id", client_id),
            **details,
        )

    def _launch(self) -> None:
        if self._entered:
            raise BrokerError(f"{self!r} is running already.")
        self._child = BrokerProcess()
        self._entered = True

    def _open(self) -> None:
        self._addresses = self._call(
            "open", count=self._count, properties=self._properties, acls=self._acls, **self._logins
        )

    def _running_child(self) -> BrokerProcess:
        if not self._child or not self._entered:
            raise BrokerError(f"A {type(self).__name__} runs only inside its `with` block or test.")
        return self._child

    def _call(self, command: str, **arguments: object) -> Any:
        return self._running_child().call(command, **arguments)


class KafkaBroker(Brokers):
    """One broker, with no topics, on a free port of 127.0.0.1."""

    _count = 1

    def stop(self) -> None:
        """Shut the broker down cleanly."""
        self._call("stop", broker_id=1)

    def crash(self) -> None:
        """End the broker as `kill -9` would."""
        self._call("crash", broker_id=1)

    def restart(self) -> None:
        """Start the broker on the same port and data, stopping it first if it runs."""
        self._call("restart", broker_id=1)


class KafkaCluster(Brokers):
    """Three brokers that replicate. A change returns once every running broker knows of it."""

    _count = 3
    broker_ids: ClassVar[tuple[int, ...]] = (1, 2, 3)

    def stop(self, broker_id: int) -> None:
        """Shut a broker down cleanly, which hands over what it leads."""
        self._call("stop", broker_id=broker_id)

    def crash(self, broker_id: int) -> None:
        """End a broker as `kill -9` would. The others notice at once."""
        self._call("crash", broker_id=broker_id)

    def restart(self, broker_id: int) -> None:
        """Start a broker on the same port and data, stopping it first if it runs."""
        self._call("restart", broker_id=broker_id)

    def leader(self, topic: str, partition: int = 0) -> int:
        """Return the id of the broker that leads a partition."""
        return int(self._call("leader", **_partition(topic, partition)))

    def move_leader(self, topic: str, partition: int = 0, *, to: int | None = None) -> int:
        """Make `to`, or else the next replica in sync, a partition's leader. Returns its id."""
        return int(self._call("move_leader", **_partition(topic, partition), to=to))


def _partition(topic: str, partition: int) -> dict[str, object]:
    return {
        "topic": check.name("topic", topic),
        "partition": check.integer("partition", partition, 0, 31),
    }


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else bytes.fromhex(text)


def _record(
    partition: int,
    offset: int,
    timestamp_ms: int,
    key: str | None,
    value: str | None,
    headers: list[tuple[str, str | None]],
) -> Record:
    return Record(
        partition=partition,
        offset=offset,
        timestamp_ms=timestamp_ms,
        key=_bytes(key),
        value=_bytes(value),
        headers=[(name, _bytes(data)) for name, data in headers],
    )
