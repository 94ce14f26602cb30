"""The rules of the source's layout that keep it readable."""

import ast
import graphlib
from collections import Counter, defaultdict
from functools import cache

import pytest

from tests.harness.checkout import CHECKOUT

PACKAGES = [
    path.parent.name
    for path in CHECKOUT.glob("*/__init__.py")
    if path.parent.name not in ("tests", "benchmarks")
]
MOST_FILES_IN_A_FOLDER = 15

# What may be imported within a function, because it is costly or may be absent.
IMPORTED_LATE = (
    "klamm.cli.admin.schema_records",
    *("klamm.cli.admin.consuming.finding", "klamm.cli.admin.backups.subjects"),
    *("kazoo", "controller.store.zookeeper"),
    *("pyspark", "spark_jobs"),
    *("host.real.tls", "host.real.tls_context", "client.network.sasl"),  # they load OpenSSL
    *("client.network.stores", "client.network.oauth"),  # for TLS, and for OAUTHBEARER
    "broker.security.authentication",  # for listeners with TLS or SASL
    *("host.real.http", "broker.http"),
    *("host.real.helpers.process", "host.real.helpers.checker"),
    "klamm.cli.images",  # its scripts, for an environment that has an image's variables
    # Only rare requests and settings need these, which take 2 MB together.
    *("hashlib", "broker.handlers.admin.user_scram_credentials", "common.regex"),
    *("difflib", "ipaddress", "urllib.parse", "storage.cleaner.cleaning_pass"),
    *("common.keystores", "cryptography"),  # for JKS and PKCS12 files
    "broker.cluster.kraft_adoption",  # a directory is adopted only once
    *("broker.share", "broker.coordinators.share", "broker.handlers.share"),  # for share groups
    *(
        "protocol.messages.share",
        "broker.coordinators.groups.share",
        "broker.handlers.share_groups",
    ),
    *("broker.coordinators.groups.group_config", "broker.config.group_configs"),
    *("broker.handlers.admin.config_resources", "protocol.messages.admin.config_resources"),
    *("broker.handlers.admin.topic_partitions", "protocol.messages.admin.topic_partitions"),
    "datetime",  # few runs of a command read or print a time
    "ctypes",  # for one system call at a stop
    "storage.recovery.transfer",  # it loads pickle
    "klamm.cli.registry",  # only for a schema registry
    "klamm._testbed.certificates",  # it needs the extra `security`
    "serdes.client.config",  # for a registry that the console reaches by its URL
    *("crc32c", "zlib", "lz4", "snappy", "zstandard"),
    *("google.protobuf", "serdes.formats.protobuf.parser"),  # they need the extra `registry`
    "connect.jdbc.databases",  # it needs the extra `sql`
)
# Every run of a user's tests loads these, whether it uses a broker or not.
LOADED_BY_USERS_TESTS = (
    "klamm._pytest_plugin",
    "klamm.testing._brokers",
    "klamm.testing._security",
    "klamm._testbed.commands",  # at each start of a fixture
)


@cache
def modules():
    """The syntax tree of each module of the source, by its dotted name."""
    paths = [path for package in PACKAGES for path in (CHECKOUT / package).rglob("*.py")]
    return {name_of(path): ast.parse(path.read_text()) for path in paths}


def name_of(path):
    return ".".join(path.relative_to(CHECKOUT).with_suffix("").parts).removesuffix(".__init__")


def imported(tree, known):
    """The modules that are imported anywhere in `tree`, also under TYPE_CHECKING."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in known else node.module


def check_for_circles(trees):
    graph = {name: set(imported(tree, trees)) - {name} for name, tree in trees.items()}
    graphlib.TopologicalSorter(graph).prepare()


def test_no_modules_import_each_other_in_a_circle():
    check_for_circles(modules())


def test_a_circle_is_found_under_type_checking_too():
    sources = {"p.a": "from p import b", "p.b": "if TYPE_CHECKING:\n    from p.a import A"}
    with pytest.raises(graphlib.CycleError):
        check_for_circles({name: ast.parse(text) for name, text in sources.items()})


def test_imports_stand_at_the_top():
    late = {
        (name, module)
        for name, tree in modules().items()
        if name not in LOADED_BY_USERS_TESTS
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        for module in imported(node, modules())
        if not f"{module}.".startswith(tuple(f"{allowed}." for allowed in IMPORTED_LATE))
    }
    assert not late


def test_no_class_name_means_two_things():
    homes = defaultdict(set)
    for name, tree in modules().items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].add(name)
    del homes["Record"]  # the manual shows it in both klamm.connector and klamm.testing
    assert not {name: found for name, found in homes.items() if len(found) > 1}


def test_every_module_opens_with_what_it_is():
    assert not [name for name, tree in modules().items() if not ast.get_docstring(tree)]


def test_no_folder_has_much_more_than_a_dozen_files():
    packages = {name.rpartition(".")[0] for name in modules()}
    sizes = Counter(name.rpartition(".")[0] for name in modules() if name not in packages)
    assert not {folder: size for folder, size in sizes.items() if size > MOST_FILES_IN_A_FOLDER}
