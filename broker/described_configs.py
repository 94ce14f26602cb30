"""Settings as DescribeConfigs shows them: each with its value and the layers behind it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from broker.config import DYNAMIC, BrokerConfig
from controller.settings import LiveSettings
from protocol.messages.configs import DescribedConfig, Synonym
from protocol.settings import Setting, as_text
from storage.config import BROKER_NAMES, LogConfig

# Kafka's numbers for the layers, the strongest first.
TOPIC, THIS_BROKER, ALL_BROKERS, STATIC, DEFAULT = range(1, 6)


def topic_configs(settings: LiveSettings, own: Mapping[str, str]) -> Iterator[DescribedConfig]:
    for name, setting in LogConfig.declared.items():
        sources = BROKER_NAMES.get(name, ())
        layers = [Synonym(name=name, value=own[name], source=TOPIC)] if name in own else []
        layers += _broker_layers(settings, sources)
        layers += [
            Synonym(name=s, value=as_text(setting.default), source=DEFAULT) for s in sources[:1]
        ]
        value = as_text(setting.parse(own[name])) if name in own else settings.defaults.text(name)
        yield _described(name, value, setting, layers, read_only=False)


def broker_configs(settings: LiveSettings, config: BrokerConfig) -> Iterator[DescribedConfig]:
    for section in config.sections:
        for name, setting in section.declared.items():
            layers = _broker_layers(settings, [name])
            layers.append(Synonym(name=name, value=as_text(setting.default), source=DEFAULT))
            value = layers[0].value if name in DYNAMIC else section.text(name)
            yield _described(name, value, setting, layers, read_only=name not in DYNAMIC)
    for topic_name, names in BROKER_NAMES.items():
        setting = LogConfig.declared[topic_name]
        for name in names:
            layers = _broker_layers(settings, [name])
            if name == names[0]:  # the others give the same setting in coarser units
                layers.append(Synonym(name=name, value=as_text(setting.default), source=DEFAULT))
                value = settings.defaults.text(topic_name)
            else:
                value = layers[0].value if layers else None
            yield _described(name, value, setting, layers, read_only=name not in DYNAMIC)


def cluster_configs(settings: LiveSettings, config: BrokerConfig) -> Iterator[DescribedConfig]:
    """What has been set for all brokers at once."""
    for described in broker_configs(settings, config):
        if (value := settings.of_all_brokers.get(described.name)) is not None:
            described.value, described.config_source = value, ALL_BROKERS
            described.synonyms = [s for s in described.synonyms if s.source >= ALL_BROKERS]
            yield described


def _broker_layers(settings: LiveSettings, names: Sequence[str]) -> list[Synonym]:
    layers = {
        THIS_BROKER: settings.of_this_broker,
        ALL_BROKERS: settings.of_all_brokers,
        STATIC: settings.static,
    }
    return [
        Synonym(name=name, value=layer[name], source=source)
        for source, layer in layers.items()
        for name in names
        if name in layer
    ]


def _described(
    name: str, value: str | None, setting: Setting[Any], layers: list[Synonym], read_only: bool
) -> DescribedConfig:
    source = layers[0].source if layers else DEFAULT
    return DescribedConfig(
        name=name,
        value=value,
        read_only=read_only,
        is_default=source == DEFAULT,
        config_source=source,
        is_sensitive=False,
        synonyms=layers,
        config_type=setting.kind,
        documentation=setting.doc,
    )
