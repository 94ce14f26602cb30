"""DescribeUserScramCredentials and AlterUserScramCredentials (KIP-554). Any broker serves them.

The client sends a salted password, never the password itself. One user's changes take effect
together or not at all. A new password leaves open connections alone, but deleting a credential
closes those that logged in with it.
"""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial

from broker.handlers.admin.error_reporting import errors_into
from broker.handlers.slices import counted, grouped, listed
from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from controller.metadata import entities
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.metadata.entities import broker_entity
from host.time_slice import LOOP_CLOCK, finish_steps, sliced, sort_in_steps
from protocol.errors import Code, KafkaError
from protocol.messages.admin import scram as wire
from protocol.scram import HASHES, MAX_ITERATIONS, MIN_ITERATIONS, Credential

MAX_NAME_LENGTH = 1024
MAX_SALT_BYTES = 1024

_MECHANISMS = dict(enumerate(HASHES, start=1))  # by their numbers on the wire

Change = wire.ScramCredentialDeletion | wire.ScramCredentialUpsertion


class ScramCredentialsHandler:
    def __init__(self, settings: DynamicConfigManager, authorizer: Authorizer) -> None:
        self._settings = settings
        self._authorizer = authorizer

    async def describe(
        self, context: RequestContext, request: wire.DescribeUserScramCredentialsRequest
    ) -> wire.DescribeUserScramCredentialsResponse:
        refusal = wire.DescribeUserScramCredentialsResponse()
        with errors_into(refusal):
            self._authorizer.require(context, Operation.DESCRIBE, Resource.CLUSTER)
            await self._settings.read(broker_entity(None))  # to see other brokers' changes
        if refusal.error_code:
            return refusal
        stored = self._settings.entities
        known = {
            name: infos
            async for entity in sliced(await finish_steps(LOOP_CLOCK, sort_in_steps(list(stored))))
            if (name := entities.split(entity).get(entities.USERS))
            and entity == entities.user_entity(name)
            and (infos := _infos(stored.get(entity, {})))
        }
        wanted = await counted(user.name for user in request.users or ()) or dict.fromkeys(known, 1)
        results = await listed(
            wire.DescribeUserScramCredentialsResult(user=name) for name in wanted
        )
        async for result in sliced(results):
            if wanted[result.user] > 1:
                result.error_code = Code.DUPLICATE_RESOURCE
                result.error_message = "The user is named twice."
            elif result.user not in known:
                result.error_code = Code.RESOURCE_NOT_FOUND
                result.error_message = "The user has no SCRAM credentials."
            else:
                result.credential_infos = known[result.user]
        return wire.DescribeUserScramCredentialsResponse(results=results)

    async def alter(
        self, context: RequestContext, request: wire.AlterUserScramCredentialsRequest
    ) -> wire.AlterUserScramCredentialsResponse:
        changes: list[Change] = [*request.deletions, *request.upsertions]
        by_user = await grouped((change.name, change) for change in changes)
        results = await listed(wire.AlterUserScramCredentialsResult(user=name) for name in by_user)
        async for result in sliced(results):
            with errors_into(result):
                self._authorizer.require(context, Operation.ALTER, Resource.CLUSTER)
                _check(result.user, by_user[result.user])
                edit = partial(_changed, by_user[result.user])
                await self._settings.alter(entities.user_entity(result.user), edit)
        return wire.AlterUserScramCredentialsResponse(results=results)


def _infos(settings: Mapping[str, str]) -> list[wire.CredentialInfo]:
    """Return what may be shown of a user's credentials: the mechanisms and their iterations."""
    return [
        wire.CredentialInfo(mechanism=number, iterations=credential.iterations)
        for number, mechanism in _MECHANISMS.items()
        if (credential := Credential.load(settings.get(mechanism, "")))
    ]


def _check(user: str, changes: Sequence[Change]) -> None:
    """Raise KafkaError unless all of one user's changes are valid."""
    unacceptable = partial(KafkaError, Code.UNACCEPTABLE_CREDENTIAL)
    if not 0 < len(user) <= MAX_NAME_LENGTH:
        raise unacceptable(f"A user's name has 1 to {MAX_NAME_LENGTH} characters.")
    # If there are more than these, one is refused below, or else a mechanism is named twice.
    changes = changes[: len(_MECHANISMS) + 1]
    for change in changes:
        if not (mechanism := _MECHANISMS.get(change.mechanism)):
            raise KafkaError(Code.UNSUPPORTED_SASL_MECHANISM, "Unknown SCRAM mechanism.")
        if isinstance(change, wire.ScramCredentialDeletion):
            continue
        if not MIN_ITERATIONS <= change.iterations <= MAX_ITERATIONS:
            raise unacceptable(f"Iterations must be from {MIN_ITERATIONS} to {MAX_ITERATIONS}.")
        if not 0 < len(change.salt) <= MAX_SALT_BYTES:
            raise unacceptable(f"A salt has 1 to {MAX_SALT_BYTES} bytes.")
        if len(change.salted_password) != hashlib.new(HASHES[mechanism]).digest_size:
            raise unacceptable(f"The salted password does not have the length of {mechanism}.")
    if len({change.mechanism for change in changes}) < len(changes):
        raise KafkaError(Code.DUPLICATE_RESOURCE, "A request may change a credential only once.")


def _changed(changes: Sequence[Change], old: dict[str, str]) -> dict[str, str]:
    """Return a user's settings after the changes. Raises KafkaError for a missing credential."""
    new = dict(old)
    for change in changes:
        mechanism = _MECHANISMS[change.mechanism]
        if isinstance(change, wire.ScramCredentialUpsertion):
            salting = change.salted_password, change.salt, change.iterations
            new[mechanism] = Credential.of(mechanism, *salting).dump()
        elif new.pop(mechanism, None) is None:
            raise KafkaError(Code.RESOURCE_NOT_FOUND, f"The user has no {mechanism} credential.")
    return new
