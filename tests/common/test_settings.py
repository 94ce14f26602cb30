import pytest

from common import settings
from common.settings import ConfigError, ConfigType, Settings, suggestion
from klamm import connector


class Example(Settings):
    count = settings.integer("a.count", 3, "", least=1)
    age_ms = settings.long("age.ms", -1, "", least=-1)
    ratio = settings.fraction("ratio", 0.5, "")
    enabled = settings.boolean("enabled", True, "")
    rack = settings.string("rack", None, "")
    clock = settings.choice("clock", "CreateTime", "", ("CreateTime", "LogAppendTime"))
    policy = settings.items("policy", ("x",), "", lambda text: settings.one_of(text, ("x", "y")))


def test_defaults_print_as_kafka_prints_them():
    example = Example({})
    texts = [example.text(name) for name in Example.declared]
    assert texts == ["3", "-1", "0.5", "true", None, "CreateTime", "x"]


def test_each_setting_knows_its_kind():
    kinds = [setting.kind for setting in Example.declared.values()]
    assert kinds[:4] == [ConfigType.INT, ConfigType.LONG, ConfigType.DOUBLE, ConfigType.BOOLEAN]
    assert kinds[4:] == [ConfigType.STRING, ConfigType.STRING, ConfigType.LIST]


@pytest.mark.parametrize(
    ("attribute", "text", "value"),
    [
        ("count", " +7 ", 7),
        ("count", "2147483647", (1 << 31) - 1),
        ("age_ms", "9223372036854775807", (1 << 63) - 1),
        ("ratio", "1e-2", 0.01),
        ("ratio", "1", 1.0),
        ("enabled", "FALSE", False),
        ("rack", "", None),
        ("clock", "logappendtime", "LogAppendTime"),
        ("policy", " y , x,", ("y", "x")),
    ],
)
def test_text_becomes_a_typed_value(attribute, text, value):
    name = getattr(Example, attribute).name
    assert getattr(Example({name: text}), attribute) == value


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        *[("a.count", text, "from 1 to") for text in ("", "0", "2147483648", "1_0", "1.0", "٣")],
        ("age.ms", "9223372036854775808", "whole number"),
        *[("ratio", text, "from 0 to 1") for text in ("1.1", "-0.1", "nan", "1e999")],
        ("enabled", "yes", "true, false"),
        ("policy", "x,z", "x, y"),
    ],
)
def test_a_bad_value_is_refused_with_its_name_and_what_would_do(name, text, expected):
    with pytest.raises(ConfigError, match=f"for {name}: .*{expected}"):
        Example({name: text})


def test_undeclared_names_are_kept_for_the_caller():
    assert Example({"other": "1"}).given == {"other": "1"}


def test_only_a_near_miss_gets_a_suggestion():
    assert suggestion("Age.mss", Example.declared) == " Did you mean age.ms?"
    assert suggestion("colour", Example.declared) == ""


def test_plugins_and_the_server_share_one_error_and_one_declaration():
    assert connector.ConfigError is ConfigError
    assert isinstance(Example.count, connector.Option)
    named, whole = ConfigError("a.count", "it is odd"), ConfigError("Set a.count")
    assert (str(named), named.name, named.problem) == ("a.count: it is odd", "a.count", "it is odd")
    assert (str(whole), whole.name, whole.problem) == ("Set a.count", "", "Set a.count")


def test_a_blank_text_is_a_plugins_default_but_a_value_for_the_server():
    assert connector.Option("policy", list, ["x"]).parse(" ") == ["x"]
    assert Example({"policy": " "}).policy == ()
