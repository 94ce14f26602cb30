"""`klamm users` lists, sets and deletes SCRAM users (KIP-554).

The password is salted here, so it never reaches a broker. Kafka takes only one change to a user in
a request, so each mechanism gets a request of its own.
"""

from argparse import ArgumentParser, Namespace

from klamm.cli import passwords
from klamm.cli.admin import options, output
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import missing
from protocol.errors import Code
from protocol.messages.admin import scram
from protocol.scram import HASHES, salted

_MECHANISMS = dict(enumerate(HASHES, 1))
_SALT_BYTES = 24


def add_arguments(parser: ArgumentParser) -> None:
    verbs = options.Verbs(parser)
    verbs.add("list", _list, "list the users")
    change = verbs.add("set", _set, "add a user, or change a password")
    passwords.add_arguments(change)
    change.set_defaults(prepare=_ask_for_password)
    add = verbs.add("delete", _delete, "delete users, but not their ACLs or quotas").add_argument
    add("users", nargs="+", type=options.name, metavar="USER")


def _ask_for_password(args: Namespace) -> None:
    args.mechanisms = passwords.check_arguments(args)
    args.password = passwords.read(args.user)


async def _users(brokers: CommandClient) -> dict[str, scram.DescribeUserScramCredentialsResult]:
    # Null would mean all too, but Kafka 3.9 then fails to answer a client that it denies.
    request = scram.DescribeUserScramCredentialsRequest(users=[])
    response = await brokers.admin.call(request, tolerated=[Code.RESOURCE_NOT_FOUND])
    return {each.user: each for each in response.results if each.credential_infos}


async def _list(brokers: CommandClient, args: Namespace) -> None:
    rows = [
        {"user": name, "mechanism": _MECHANISMS.get(info.mechanism), "iterations": info.iterations}
        for name, user in sorted((await _users(brokers)).items())
        for info in sorted(user.credential_infos, key=lambda info: info.mechanism)
    ]
    output.table(args, rows, "There are no SCRAM users.")


async def _set(brokers: CommandClient, args: Namespace) -> None:
    for code, mechanism in _MECHANISMS.items():
        if mechanism in args.mechanisms:
            salt = brokers.host.random.randbytes(_SALT_BYTES)
            upsertion = scram.ScramCredentialUpsertion(
                name=args.user,
                mechanism=code,
                iterations=args.iterations,
                salt=salt,
                salted_password=salted(mechanism, args.password, salt, args.iterations),
            )
            request = scram.AlterUserScramCredentialsRequest(upsertions=[upsertion])
            await brokers.admin.call_controller(request)
    sentence = f"Set the password of User:{args.user} for {' and '.join(args.mechanisms)}."
    output.done(args, sentence, user=args.user, mechanisms=args.mechanisms)


async def _delete(brokers: CommandClient, args: Namespace) -> None:
    users = await _users(brokers)
    if unknown := [name for name in args.users if name not in users]:
        raise missing("User", unknown[0])
    for name in dict.fromkeys(args.users):
        for info in users[name].credential_infos:
            deletion = scram.ScramCredentialDeletion(name=name, mechanism=info.mechanism)
            request = scram.AlterUserScramCredentialsRequest(deletions=[deletion])
            await brokers.admin.call_controller(request)
        output.done(args, f"Deleted User:{name}.", user=name, deleted=True)
