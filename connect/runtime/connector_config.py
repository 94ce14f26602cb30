"""Validates a connector's config, and parses it. Kafka's `ConnectorConfig`.

A config is text, and names further classes (converters, transforms, predicates) that have options
of their own. `ConfigValidation` walks through all of them, and notes every option and every error
under its full name. The same walk serves the REST API's validation, creation and every start.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

from client.network.config import open_cluster
from common.regex import PatternError, Regex
from common.settings import ConfigError, split, suggestion
from connect import clients
from connect.clients import under
from connect.connectors.option_types import topic_name, topic_names
from connect.jdbc.urls import JdbcUrl, passwords_in
from connect.plugins.finder import kind_of
from connect.runtime import topic_creation
from connect.runtime.services import WorkerEnvironment
from connect.runtime.topic_creation import GROUPS, TOPIC_CREATION
from connect.runtime.worker_config import CONVERTERS
from klamm.connector import Connector, Converter, Option, Plugin, Predicate, Transform

P = TypeVar("P", bound=Plugin)

DEAD_LETTERS = "errors.deadletterqueue.topic.name"
MAX_TASKS = 1000

_MAX_ALIASES = 100
_SECRET = re.compile(
    "password|secret|token|credential|jaas|keystore.key|api.?key|user.info", re.IGNORECASE
)
_REGISTRY_LOGINS = ("basic.auth.", "schema.registry.basic.auth.", "schema.registry.ssl.key")
_OWN_OFFSETS = "offsets.storage.topic"


def _name(text: str) -> str:
    if len(text) > 200 or not text.isprintable() or text in (".", ".."):
        raise ValueError("expected up to 200 printable characters")
    return text


def _aliases(text: str) -> list[str]:
    if len(set(aliases := split(text))) < len(aliases) or len(aliases) > _MAX_ALIASES:
        raise ValueError(f"expected up to {_MAX_ALIASES} names, each of them once")
    return aliases


# Every connector has these options, beside those that its class declares.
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
        *topic_creation.options_of("default"),
        Option(GROUPS, _aliases, (), "Names for groups of topics that are created differently."),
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
    """A plug-in's class with its parsed options, from which each task makes its own instance."""

    setting: str  # the setting that names the class, such as value.converter
    plugin: type[P]
    config: Mapping[str, Any]

    def make(self) -> P:
        return self.plugin(self.config)


class TransformationStage(NamedTuple):
    """A transform, and the predicate that limits it to some records (KIP-585)."""

    transform: ConfiguredPlugin[Transform]
    predicate: ConfiguredPlugin[Predicate] | None
    negate: bool


@dataclass(frozen=True)
class ConnectorConfig:
    """A valid config: all that is needed to start a connector or one of its tasks."""

    connector: ConfiguredPlugin[Connector]
    common: Mapping[str, Any]  # the parsed options that the worker itself reads, by name
    converters: Sequence[ConfiguredPlugin[Converter]]  # for keys, values and headers
    stages: Sequence[TransformationStage]


class ConfigValidation:
    """The outcome of checking one config. That runs users' code, so make it off the loop."""

    def __init__(self, given: Mapping[str, str], environment: WorkerEnvironment) -> None:
        """`given` is the config as it is stored, and `self.given` has its placeholders' values."""
        self.resolved = environment.config.providers.resolve(given)
        self.given = given = self.resolved.values
        self.options: dict[str, tuple[str, Option]] = {}  # by full name, each with its group
        self.errors: dict[str, list[str]] = {}
        self.warnings: list[str] = []  # about settings that Kafka takes, and that have no effect
        self._environment = environment
        self._worker_config = environment.config
        self._common = self._read("Common", "", _COMMON, given)
        self.connector = self._read_plugin("Connector", Connector, "connector.class", "", given)
        self._converters = [self._read_converter(name) for name in CONVERTERS]
        self._stages = self._read_stages()
        if self.connector:
            self._read_source_or_sink(kind_of(self.connector.plugin) or "")
        for role in clients.OPTIONS:
            self._read_overrides(role)
        if given.get(_OWN_OFFSETS, "").strip() not in ("", self._worker_config.offset_topic):
            self._refuse(_OWN_OFFSETS, "klamm does not support it; remove it to use the worker's")
        self._check_placeholders()

    def parsed(self) -> ConnectorConfig:
        """Return the parsed config, or raise a ValueError that lists every error."""
        if self.errors or not self.connector:
            problems = [f"{name}: {each}" for name, all_ in self.errors.items() for each in all_]
            raise ValueError(self.redact("\n".join(["The configuration is invalid.", *problems])))
        converters = list(filter(None, self._converters))
        return ConnectorConfig(self.connector, self._common, converters, self._stages)

    def ignored(self) -> list[str]:
        """Return the names that nothing reads. A connector without options may read any name."""
        if not self.connector or not self.connector.plugin.options:
            return []
        elsewhere = (TOPIC_CREATION, *(f"{role}.override." for role in clients.OPTIONS))
        return [k for k in self.given if k not in self.options and not k.startswith(elsewhere)]

    def hint(self, name: str) -> str:
        """Suggest what an unknown name means. One converter's option never means another's."""
        converter = next((each for each in CONVERTERS if name.startswith(each)), "")
        return suggestion(name, [known for known in self.options if known.startswith(converter)])

    def redact(self, text: str) -> str:
        """Hide this config's secrets in `text`, since a plug-in may put them in an exception."""
        text = self.resolved.conceal(text)
        in_urls = [("password", p) for value in self.given.values() for p in passwords_in(value)]
        for name, value in sorted([*self.given.items(), *in_urls], key=lambda item: -len(item[1])):
            declared = name in self.options and self.options[name][1].secret
            if (secret := value.strip()) and (declared or (_SECRET.search(name) and secret[3:])):
                text = text.replace(secret, "[hidden]").replace(repr(secret)[1:-1], "[hidden]")
        return re.sub(r"(://[^\s/:@]*+:)[^\s/@]++@", r"\1[hidden]@", text)

    def _check_placeholders(self) -> None:
        """An error about a provided value is not told in full, since it may quote a part of it."""
        for name in filter(self.resolved.is_provided, self.errors):
            self.errors[name] = ["the value that its placeholder gives is not accepted"]
        for name, problem in self.resolved.errors.items():
            self.errors.pop(name, None)
            self._refuse(name, problem)
        if self.resolved.is_provided("name"):
            self._refuse("name", "it cannot come from a config provider")

    def _refuse(self, name: str, problem: str) -> None:
        self.errors.setdefault(name, []).append(problem)
        self.options.setdefault(name, ("Common", Option(name, str, None)))

    def _read(
        self, group: str, prefix: str, options: Sequence[Option], given: Mapping[str, str]
    ) -> dict[str, Any]:
        """Parse options whose names stand under `prefix`. One that has an error becomes None."""
        values: dict[str, Any] = {}
        for option in options:
            name = prefix + option.name
            self.options[name] = group, replace(option, name=name)
            try:
                values[option.name] = value = option.parse(given.get(name))
                if option.path and value:
                    for file in value.files if isinstance(value, JdbcUrl) else [str(value)]:
                        self._environment.confinement.locate(file)
            except (ConfigError, OSError, ValueError) as error:
                values[option.name] = None
                self._refuse(name, error.problem if isinstance(error, ConfigError) else str(error))
        return values

    def _read_plugin(
        self, group: str, base: Any, setting: str, prefix: str, given: Mapping[str, str]
    ) -> ConfiguredPlugin[Any] | None:
        """Find the class that `setting` names, and check its options, which are under `prefix`."""
        doc = f"The class of the {base.__name__.lower()}."
        naming = Option(setting, lambda name: self._environment.plugins.find(name, base), doc=doc)
        if not (plugin := self._read(group, "", [naming], given)[setting]):
            return None
        errors = len(self.errors)
        values = self._read(group, prefix, plugin.options, given)
        configured = ConfiguredPlugin[Any](setting, plugin, under(prefix, given) | values)
        try:
            if len(self.errors) == errors:
                configured.make().check()
        except ConfigError as error:
            self._refuse(prefix + error.name if error.name else setting, error.problem)
        except Exception as error:
            self._refuse(setting, f"checking its options raised {error!r}")
        return configured

    def _read_converter(self, name: str) -> ConfiguredPlugin[Converter] | None:
        """Read a converter. The worker's options apply unless the connector names its own class."""
        own = {key: value for key, value in self.given.items() if value.strip()}
        inherited, url = self._worker_config.given, f"{name}.schema.registry.url"
        if url in own and url in inherited and own[url] != inherited[url]:
            logins = tuple(f"{name}.{each}" for each in _REGISTRY_LOGINS)  # for the worker's own
            inherited = {k: v for k, v in inherited.items() if not k.startswith(logins)}
        given = own if name in own else inherited | own
        configured = self._read_plugin("Converters", Converter, name, f"{name}.", given)
        if name == "header.converter" and configured and configured.plugin.uses_headers:
            self._refuse(name, f"{configured.plugin.__name__} is for keys and values")
        self.options[name] = "Converters", replace(self.options[name][1], default=None)
        return configured

    def _read_stages(self) -> list[TransformationStage]:
        predicates = {
            alias: self._read_aliased("predicates", alias, Predicate, ())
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
            if transform := self._read_aliased("transforms", alias, Transform, guards):
                stages.append(TransformationStage(transform, predicates.get(name), negate))
        return stages

    def _read_aliased(
        self, family: str, alias: str, base: Any, others: Sequence[Option]
    ) -> ConfiguredPlugin[Any] | None:
        """Read one transform or predicate. `others` may stand beside its own options."""
        group, prefix = f"{family.title()}: {alias}", f"{family}.{alias}."
        configured = self._read_plugin(group, base, f"{prefix}type", prefix, self.given)
        if configured and configured.plugin.options:
            known = ["type", *(option.name for option in (*configured.plugin.options, *others))]
            own = under(prefix, self.given)
            unset = [name for name in known if name not in own]
            for name in [name for name in own if name not in known][:10]:
                # Kafka ignores it, but a misspelt `exclude` would let the field through.
                if hint := suggestion(name, unset):
                    self._refuse(prefix + name, f"there is no such option.{hint}")
        return configured

    def _read_source_or_sink(self, kind: str) -> None:
        """Read the options that only a source or only a sink has."""
        common, given = self._common, self.given
        common |= self._read(kind.title(), "", _BY_KIND[kind], given)
        if kind == "source":
            for group in common[GROUPS] or ():
                common |= self._read("Source", "", topic_creation.options_of(group), given)
            if given.get(DEAD_LETTERS):
                self.warnings.append("Only a sink has a dead-letter topic.")
            if under(TOPIC_CREATION, given) and not self._worker_config.creates_topics:
                self.warnings.append("It creates no topics, for topic.creation.enable is false.")
            return
        topics, regex, letters = common["topics"], common["topics.regex"], common[DEAD_LETTERS]
        if bool(topics) == bool(regex) and not self.errors.keys() & {"topics", "topics.regex"}:
            self._refuse("topics", "a sink needs either topics or topics.regex, and not both")
        try:
            if letters and (letters in (topics or ()) or (regex and regex.matches(letters))):
                self._refuse(DEAD_LETTERS, "the sink would read its own dead letters")
        except PatternError as error:
            self._refuse("topics.regex", str(error))

    def _read_overrides(self, role: str) -> None:
        """Check the overrides for the producer, the consumer or the admin client (KIP-458)."""
        prefix, policy = f"{role}.override.", self._worker_config.override_policy
        overrides = under(prefix, self.given)
        for name in overrides:
            principal = name in ("security.protocol", "sasl.mechanism", "sasl.jaas.config")
            if policy == "None" or (policy == "Principal" and not principal):
                setting = "connector.client.config.override.policy"
                self._refuse(prefix + name, f"the worker has {setting}={policy}")
            elif name == clients.TOKEN_URL and not clients.may_get_tokens(
                overrides[name], self._worker_config.given
            ):
                self._refuse(prefix + name, "it must be an http(s) URL that the worker has too")
            elif warning := clients.warning(prefix, name, overrides[name]):
                self.warnings.append(warning)
        given = [option for option in clients.OPTIONS[role] if option.name in overrides]
        self._read("Clients", prefix, given, self.given)
        if overrides and not self.errors:
            try:
                merged = clients.properties_of(role, self._worker_config.given, self.given)
                open_cluster(self._environment.host, merged, "")
            except ConfigError as error:
                culprit = next((name for name in overrides if name in str(error)), min(overrides))
                self._refuse(prefix + culprit, str(error))
