"""What a subject's name says: its context, and its topic.

Contexts are Confluent's name spaces. The subject `:.test:orders` is in `.test`.

Confluent's registry counts ids in each context by itself, so in a topic that it has written one id
can mean several schemas.
"""

import re

DEFAULT_CONTEXT = "."
ANY_CONTEXT = ":*:"  # at the start of a prefix by which subjects are listed

_QUALIFIED = re.compile(r":(\.[^:]*):(.*)", re.DOTALL)


def split_subject(subject: str) -> tuple[str, str]:
    """Return a subject's context and its name there. The name is empty for a context itself."""
    match = _QUALIFIED.fullmatch(subject)
    return (match[1], match[2]) if match else (DEFAULT_CONTEXT, subject)


def join_subject(context: str, name: str) -> str:
    return name if context == DEFAULT_CONTEXT else f":{context}:{name}"


def context_of(subject: str) -> str:
    return split_subject(subject)[0]


def referenced_subject(referrer: str, subject: str) -> str:
    """Return the subject that a reference means. By default that is in the referrer's context."""
    context, name = split_subject(subject)
    return join_subject(context_of(referrer) if name == subject else context, name)


def topic_of(subject: str | None) -> str | None:
    """Return the topic whose ACLs cover a subject. A context, like the registry, has none."""
    _, name = split_subject(subject or "")
    topic, _, suffix = name.rpartition("-")
    return topic if topic and suffix in ("key", "value") else name or None
