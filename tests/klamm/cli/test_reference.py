"""docs/reference/configuration.md says what the code does."""

from broker.config.broker_config import BrokerConfig
from tests.harness.cli.reference import PAGE, tables


def test_the_tables_are_up_to_date():
    assert PAGE.read_text().endswith(tables()), "Run `python -m tests.harness.cli.reference`."


def test_every_honoured_property_is_listed():
    page = PAGE.read_text()
    assert [name for name in BrokerConfig({}).known_names() if f"`{name}`" not in page] == []
