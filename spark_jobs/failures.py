"""Exceptions from Spark and the JVM, cut down to the line that says what is wrong."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from py4j.protocol import Py4JJavaError, Py4JNetworkError
from pyspark.errors import PySparkException

from spark_jobs.errors import JobError


@contextmanager
def explained(context: str) -> Iterator[None]:
    """Raise the block's failures in Spark as a JobError that opens with `context`."""
    try:
        yield
    except Py4JJavaError as error:
        raise JobError(f"{context}: {root_cause(error.java_exception)}") from None
    except PySparkException as error:
        raise JobError(f"{context}: {first_line(error)}") from None
    except Py4JNetworkError:
        raise JobError("Spark's JVM has ended; --log-level WARN shows why") from None


def root_cause(throwable: Any) -> str:
    """The message of the innermost Java exception that has one."""
    message = throwable.toString()
    while throwable is not None:
        message = throwable.getMessage() or message
        throwable = throwable.getCause()
    return first_line(message)


def first_line(message: object) -> str:
    """One of Spark's messages without its error class, SQL state, plan and stack."""
    line = str(message).strip().partition("\n")[0]
    return re.sub(r"^\[[A-Z_0-9.]+\] | SQLSTATE: .*", "", line).rstrip(".;: ")
