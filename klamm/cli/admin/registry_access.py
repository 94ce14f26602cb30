"""Opens a command's client of the schema registry, and puts its refusals into words."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from klamm.cli.admin.failures import CommandError, ExitStatus
from klamm.cli.admin.options import DEFAULT_REGISTRY
from serdes.client.client import SchemaRegistryClient
from serdes.client.config import RegistryClientConfig
from serdes.client.transport import RegistryRefusalError
from serdes.formats import InvalidSchemaError, MissingExtraError

_STATUSES = {401: ExitStatus.DENIED, 403: ExitStatus.DENIED, 404: ExitStatus.MISSING}


def open_registry(args: Namespace) -> SchemaRegistryClient:
    """The URL is the option's, or else that of --command-config, which also has the login."""
    given = {"schema.registry.url": DEFAULT_REGISTRY, **args.client_properties}
    if args.schema_registry is not None:
        given["schema.registry.url"] = args.schema_registry
    return SchemaRegistryClient(RegistryClientConfig(given), args.timeout)


@contextmanager
def explained() -> Iterator[None]:
    """Turn what the registry or a schema can raise into a command's failure."""
    try:
        yield
    except RegistryRefusalError as error:
        status = _STATUSES.get(error.status, ExitStatus.FAILED) if error.code else ExitStatus.FAILED
        raise CommandError(str(error), status) from None
    except (InvalidSchemaError, MissingExtraError) as error:
        raise CommandError(str(error)) from None
