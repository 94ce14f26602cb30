"""From a connector's config, which is text, to the classes and the values that its tasks need.

One walk serves validation, creation and every start. It notes each option that applies and each
error under its full name, and yields a Plan if there was no error.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

from client.network.config import open_cluster
from common.regex import PatternError, Regex
from common.settings import MAX_INT, split, suggestion
from connect import clients
from connect.clients import under
from connect.connectors.option_types import topic_name, topic_names
from connect.plugins.confinement import FileConfinement
from connect.plugins.finder import PluginFinder, kind_of
from connect.runtime.worker_config import CONVERTERS, WorkerConfig
from host import Host
from klamm.connector import (
    ConfigError,
    Connector,
    Converter,
    Option,
    Plugin,
    Predicate,
    Transform,
)

P = TypeVar("P", bound=Plugin)

DEAD_LETTERS = "errors.deadletterqueue.topic.name"
NEW_TOPICS = "topic.creation.default."
MAX_TASKS = 1000

_MAX_ALIASES = 100
_SECRET = re.compile("password|secret|token|credential|jaas|keystore.key|api.?key", re.IGNORECASE)
_NOT_BUILT = ("offsets.storage.topic", "topic.creation.groups")


def _name(text: str) -> str:
    if len(text) > 200 or not text.isprintable() or text in (".", ".."):
        raise ValueError("expected up to 200 printable characters")
    return text


def _aliases(text: str) -> list[str]:
    if len(set(aliases := split(text))) < len(aliases) or len(aliases) > _MAX_ALIASES:
        raise ValueError(f"expected up to {_MAX_ALIASES} names, each of them once")
    return aliases


_COMMON = (
    Option("name", _name, doc="The connector's name."),
    Option("tasks.max", int, 1, "The most tasks to run.", least=1, most=MAX_TASKS),
    Option("transforms", _aliases, (), "Names for the transforms to apply, in order."),
    Option("predicates", _aliases, (), "Names for the predicates that transforms refer to."),
    Option("errors.tolerance", str, "none", "all skips bad records.", choices=("none", "all")),
    Option("errors.retry.timeout", int, 0, "How long to retry, in ms; -1 is for ever.", least=-1),
    Option("errors.retry.delay.max.ms", int, 60_000, "The longest pause in between.", least=1),
    Option("errors.log.enable", bool, False, "Whether to log each skipped record."),
    Option("errors.log.include.messages", bool, False, "Whether to log its content too."),
)
_BY_KIND = {
    "source": (
        Option(f"{NEW_TOPICS}partitions", int, None, "Of new topics.", least=-1, most=MAX_INT),
        Option(f"{NEW_TOPICS}replication.factor", int, None, "Of those.", least=-1, most=32_767),
        Option("exactly.once.support", str, "requested", "Not built.", choices=("requested",)),
    ),
    "sink": (
        Option("topics", topic_names, (), "The topics to read."),
        Option("topics.regex", Regex, None, "Or a pattern that their whole names match."),
        Option(DEAD_LETTERS, topic_name, None, "The topic that gets the records that fail."),
        Option(
            "errors.deadletterqueue.topic.replication.factor",
            *(int, -1, "Its replicas; -1 leaves that to the brokers."),
            least=-1,
            most=32_767,
        ),
        Option("errors.deadletterqueue.context.headers.enable", bool, False, "Add the cause."),
    ),
}


@dataclass(frozen=True)
class ConfiguredPlugin(Generic[P]):
    setting: str  # the one that names its class
    plugin: type[P]
    config: Mapping[str, Any]

    def make(self) -> P:
        return self.plugin(self.config)


class TransformationStage(NamedTuple):
    transform: ConfiguredPlugin[Transform]
    predicate: ConfiguredPlugin[Predicate] | None
    negate: bool


@dataclass(frozen=True)
class ConnectorConfig:
    connector: ConfiguredPlugin[Connector]
    common: Mapping[str, Any]  # the options that the worker reads
    converters: Sequence[ConfiguredPlugin[Converter]]  # for keys, values and headers
    stages: Sequence[TransformationStage]


@dataclass(frozen=True)
class WorkerEnvironment:
    """What a config is judged by."""

    host: Host
    config: WorkerConfig
    plugins: PluginFinder
    confinement: FileConfinement


class ConfigValidation:
    """It imports and calls users' code, so make one off the loop."""

    def __init__(self, given: Mapping[str, str], environment: WorkerEnvironment) -> None:
        self.given = given
        self.options: dict[str, tuple[str, Option]] = {}  # by full name, each with its group
        self.errors: dict[str, list[str]] = {}
        self._environment = environment
        self._worker = environment.config
        self._common = self._read("Common", "", _COMMON, given)
        self.connector = self._part("Connector", Connector, "connector.class", "", given)
        self._converters = [self._converter(name) for name in CONVERTERS]
        self._stages = self._read_steps()
        if self.connector:
            self._read_own_kind(kind_of(self.connector.plugin) or "")
        for role in clients.OPTIONS:
            self._read_client(role)
        for name in filter(given.get, _NOT_BUILT):
            self._refuse(name, "klamm does not support it")

    def connector_config(self) -> ConnectorConfig:
        """Raises ValueError with every error."""
        if self.errors or not self.connector:
            problems = [f"{name}: {each}" for name, all_ in self.errors.items() for each in all_]
            raise ValueError(self.redact("\n".join(["The configuration is invalid.", *problems])))
        return ConnectorConfig(
            self.connector, self._common, list(filter(None, self._converters)), self._stages
        )

    def ignored(self) -> list[str]:
        """Names that nobody reads, if the connector says what it reads."""
        if not self.connector or not self.connector.plugin.options:
            return []
        elsewhere = (NEW_TOPICS, *(f"{role}.override." for role in clients.OPTIONS))
        return [k for k in self.given if k not in self.options and not k.startswith(elsewhere)]

    def redact(self, text: str) -> str:
        """Users' code and the libraries that it calls may put a secret in an exception."""
        for name, value in sorted(self.given.items(), key=lambda item: -len(item[1])):
            declared = name in self.options and self.options[name][1].secret
            if (secret := value.strip()) and (declared or (_SECRET.search(name) and secret[3:])):
                text = text.replace(secret, "[hidden]").replace(repr(secret)[1:-1], "[hidden]")
        return re.sub(r"(://[^\s/:@]*+:)[^\s/@]++@", r"\1[hidden]@", text)

    def _refuse(self, name: str, problem: str) -> None:
        self.errors.setdefault(name, []).append(problem)
        self.options.setdefault(name, ("Common", Option(name, str, None)))

    def _read(
        self, group: str, prefix: str, options: Sequence[Option], given: Mapping[str, str]
    ) -> dict[str, Any]:
        """An option that has an error is None."""
        values: dict[str, Any] = {}
        for option in options:
            name = prefix + option.name
            self.options[name] = group, replace(option, name=name)
            try:
                values[option.name] = value = option.parse(given.get(name))
                if option.path and value:
                    self._environment.confinement.locate(str(value))
            except (ConfigError, OSError, ValueError) as error:
                values[option.name] = None
                self._refuse(name, error.problem if isinstance(error, ConfigError) else str(error))
        return values

    def _part(
        self, group: str, base: Any, setting: str, prefix: str, given: Mapping[str, str]
    ) -> ConfiguredPlugin[Any] | None:
        """`setting` names a class, whose options stand under `prefix`."""
        doc = f"The class of the {base.__name__.lower()}."
        naming = Option(setting, lambda name: self._environment.plugins.find(name, base), doc=doc)
        if not (plugin := self._read(group, "", [naming], given)[setting]):
            return None
        errors = len(self.errors)
        values = self._read(group, prefix, plugin.options, given)
        part: ConfiguredPlugin[Any] = ConfiguredPlugin(
            setting, plugin, under(prefix, given) | values
        )
        try:
            if len(self.errors) == errors:
                part.make().check()
        except ConfigError as error:
            self._refuse(prefix + error.name, error.problem)
        except Exception as error:
            self._refuse(setting, f"checking its options raised {error!r}")
        return part

    def _converter(self, name: str) -> ConfiguredPlugin[Converter] | None:
        """The worker's settings for a converter hold only for the worker's class."""
        own = {key: value for key, value in self.given.items() if value.strip()}
        given = own if name in own else self._worker.given | own
        part = self._part("Converters", Converter, name, f"{name}.", given)
        self.options[name] = "Converters", replace(self.options[name][1], default=None)
        return part

    def _read_steps(self) -> list[TransformationStage]:
        predicates = {
            alias: self._aliased("predicates", alias, Predicate, ())
            for alias in self._common["predicates"] or ()
        }
        guards = (
            Option("predicate", str, None, "The predicate that it applies under."),
            Option("negate", bool, False, "Whether it applies where that does not hold."),
        )
        stages = []
        for alias in self._common["transforms"] or ():
            prefix = f"transforms.{alias}."
            name, negate = self._read(f"Transforms: {alias}", prefix, guards, self.given).values()
            if name not in predicates and (name or negate):
                self._refuse(f"{prefix}predicate", "it must be one of the names in predicates")
            if transform := self._aliased("transforms", alias, Transform, guards):
                stages.append(TransformationStage(transform, predicates.get(name), negate))
        return stages

    def _aliased(
        self, family: str, alias: str, base: Any, others: Sequence[Option]
    ) -> ConfiguredPlugin[Any] | None:
        prefix = f"{family}.{alias}."
        part = self._part(f"{family.title()}: {alias}", base, f"{prefix}type", prefix, self.given)
        if part and part.plugin.options:
            known = ["type", *(option.name for option in (*part.plugin.options, *others))]
            for name in [name for name in under(prefix, self.given) if name not in known][:10]:
                self._refuse(prefix + name, f"there is no such option.{suggestion(name, known)}")
        return part

    def _read_own_kind(self, kind: str) -> None:
        common, given = self._common, self.given
        common |= self._read(kind.title(), "", _BY_KIND[kind], given)
        if kind == "source":
            if given.get(DEAD_LETTERS):
                self._refuse(DEAD_LETTERS, "only a sink has a dead-letter topic")
            for name in () if self._worker.creates_topics else under(NEW_TOPICS, given):
                self._refuse(NEW_TOPICS + name, "the worker has topic.creation.enable=false")
            return
        topics, regex, letters = common["topics"], common["topics.regex"], common[DEAD_LETTERS]
        if bool(topics) == bool(regex) and not self.errors.keys() & {"topics", "topics.regex"}:
            self._refuse("topics", "a sink needs either topics or topics.regex, and not both")
        try:
            if letters and (letters in (topics or ()) or (regex and regex.matches(letters))):
                self._refuse(DEAD_LETTERS, "the sink would read its own dead letters")
        except PatternError as error:
            self._refuse("topics.regex", str(error))

    def _read_client(self, role: str) -> None:
        prefix, policy = f"{role}.override.", self._worker.override_policy
        overrides = under(prefix, self.given)
        for name in overrides:
            principal = name in ("security.protocol", "sasl.mechanism", "sasl.jaas.config")
            if policy == "None" or (policy == "Principal" and not principal):
                setting = "connector.client.config.override.policy"
                self._refuse(prefix + name, f"the worker has {setting}={policy}")
            elif not clients.is_supported(role, name):
                self._refuse(prefix + name, f"klamm's {role} has no such property")
        given = [option for option in clients.OPTIONS[role] if option.name in overrides]
        self._read("Clients", prefix, given, self.given)
        if overrides and not self.errors:
            try:
                merged = clients.properties_of(role, self._worker.given, self.given)
                open_cluster(self._environment.host, merged, "")
            except ConfigError as error:
                culprit = next((name for name in overrides if name in str(error)), min(overrides))
                self._refuse(prefix + culprit, str(error))
