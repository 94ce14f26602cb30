"""How a command fails: with one sentence, and an exit status that tells a script the cause."""

import os
import socket
from enum import IntEnum

from common.settings import ConfigError
from host.network import Address
from protocol.errors import Code, KafkaError, code_name


class ExitStatus(IntEnum):
    FAILED = 1
    USAGE = 2
    UNREACHABLE = 3
    DENIED = 4
    MISSING = 5
    # As a shell reports SIGINT, SIGPIPE and SIGTERM.
    INTERRUPTED = 130
    READER_LEFT = 141
    TERMINATED = 143


class CommandError(Exception):
    def __init__(self, sentence: str, status: ExitStatus = ExitStatus.FAILED) -> None:
        super().__init__(sentence)
        self.status = status


_GUARDED: dict[int, str] = {
    Code.TOPIC_AUTHORIZATION_FAILED: "the topic",
    Code.GROUP_AUTHORIZATION_FAILED: "the group",
    Code.CLUSTER_AUTHORIZATION_FAILED: "the cluster",
    Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "the transactional id",
}
_STATUSES: dict[int, ExitStatus] = {
    Code.SASL_AUTHENTICATION_FAILED: ExitStatus.DENIED,
    Code.UNKNOWN_TOPIC_OR_PARTITION: ExitStatus.MISSING,
    Code.RESOURCE_NOT_FOUND: ExitStatus.MISSING,
}
# For codes that come without a message.
_SENTENCES: dict[int, str] = {
    Code.COORDINATOR_NOT_AVAILABLE: "No coordinator is available; are enough brokers running?",
    Code.NOT_ENOUGH_REPLICAS: "Fewer replicas are in sync than min.insync.replicas asks for.",
    Code.TOPIC_DELETION_DISABLED: "The brokers have delete.topic.enable=false.",
    Code.INCONSISTENT_GROUP_PROTOCOL: "The group's members share no assignor with this command.",
}


def explain(error: KafkaError, name: str = "") -> CommandError:
    """Put a broker's refusal into words. `name` is the topic, group or id that it concerns."""
    if what := _GUARDED.get(error.code):
        named = f"{what} {name!r}" if name else what
        return CommandError(f"Denied: this user lacks a permission on {named}.", ExitStatus.DENIED)
    refusal = f"The broker answered {code_name(error.code)}."
    sentence = error.message or _SENTENCES.get(error.code, refusal)
    return CommandError(sentence, _STATUSES.get(error.code, ExitStatus.FAILED))


def as_failure(error: Exception) -> CommandError:
    """The sentence and the exit status for any error that may end a command."""
    match error:
        case CommandError():
            return error
        case KafkaError():
            return explain(error)
        case ConfigError():
            return CommandError(str(error), ExitStatus.USAGE)
        case ConnectionError() | TimeoutError():
            return CommandError(str(error), ExitStatus.UNREACHABLE)
    return CommandError(f"Cannot read the input or write the output: {error}")


def missing(what: str, name: object) -> CommandError:
    return CommandError(f"{what} {str(name)!r} does not exist.", ExitStatus.MISSING)


def reason(error: OSError) -> str:
    """Why a connection failed, in a few words."""
    if isinstance(error, socket.gaierror):
        return "no such host is known"
    return os.strerror(error.errno).lower() if error.errno else str(error)


def misadvertised(broker_id: int, address: Address, fault: str, reached: Address) -> str:
    """The sentence for a broker whose advertised address does not work from here."""
    return (
        f"Broker {broker_id} advertises {address}, which {fault}; if that broker is running, set "
        "its advertised.listeners (in Docker, KAFKA_ADVERTISED_LISTENERS) to an address at which "
        f"clients reach it, as this one reached {reached}."
    )
