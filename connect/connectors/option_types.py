"""Types for options that name topics. Each raises ValueError with what is wrong with a name."""

from common.settings import split
from protocol.errors import KafkaError
from protocol.names import check_topic_name


def topic_name(text: str) -> str:
    try:
        check_topic_name(text)
    except KafkaError as error:
        raise ValueError(error) from None
    return text


def topic_names(text: str) -> list[str]:
    return sorted(set(map(topic_name, split(text))))
