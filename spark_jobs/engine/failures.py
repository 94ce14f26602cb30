"""Exceptions from Spark and the JVM, cut down to the line that says what is wrong."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from py4j.protocol import Py4JJavaError, Py4JNetworkError
from pyspark.errors import PySparkException, PythonException

from spark_jobs.errors import JobError

RAISED = "klamm: "  # opens the message of an error that the job's own SQL raises


# The SQL standard's class 22 is "data exception" and 23 a broken constraint. P0001 is raise_error.
_SQL_DATA_ERROR = re.compile(r"\[([A-Z_.]+)\][^\n]* SQLSTATE: (?:22|23|P0001)")
# What a user's Python function raises for an argument that it did not expect.
_PYTHON_DATA_ERROR = re.compile(
    r"(?ms)(?:PythonException|Python worker).*^(?:[\w.]+\.)?"
    r"((?:Attribute|Index|JSONDecode|Key|Overflow|Type|Unicode\w+|Value|ZeroDivision)Error)\b"
)


class SparkError(JobError):
    """A failure in Spark or its JVM. `detail` is all that was said about it, with the causes."""

    def __init__(self, context: str, cause: str, detail: str) -> None:
        super().__init__(f"{context}: {cause.removeprefix(RAISED)}")
        self.cause = cause
        self.detail = detail

    @classmethod
    def of(cls, context: str, throwable: Any) -> "SparkError":
        """From a Java exception. The innermost one with a message names the cause."""
        cause, details = throwable.toString(), []
        while throwable is not None:
            cause = throwable.getMessage() or cause
            details.append(throwable.toString())
            throwable = throwable.getCause()
        return cls(context, first_line(cause), "\n".join(details))

    @property
    def is_unreadable_record(self) -> bool:
        """Spark's Kafka source fails on a record whose timestamp is in nanoseconds."""
        return "long overflow" in self.detail

    def reason_to_reject(self) -> str | None:
        """Why to reject the record that caused this failure. None if no record can be to blame."""
        if raised := re.search(rf"\[USER_RAISED_EXCEPTION\] {RAISED}(.*) SQLSTATE", self.detail):
            return raised[1]
        if found := _SQL_DATA_ERROR.search(self.detail):
            return f"the job's SQL fails on it with {found[1]}"
        if found := _PYTHON_DATA_ERROR.search(self.detail):
            return f"the job's function fails on it with {found[1]}"
        if self.is_unreadable_record:
            return "its timestamp or a number is too large for Spark"
        return None


@contextmanager
def explained(context: str) -> Iterator[None]:
    """Raise the block's failures in Spark as a SparkError that opens with `context`."""
    try:
        yield
    except Py4JJavaError as error:
        raise SparkError.of(context, error.java_exception) from None
    except PythonException as error:  # whose traceback ends with the cause
        raise SparkError(context, str(error).strip().rpartition("\n")[2], str(error)) from None
    except PySparkException as error:
        raise SparkError(context, first_line(error), str(error)) from None
    except Py4JNetworkError:
        raise JobError("Spark's JVM has ended; --log-level WARN shows why") from None


def first_line(message: object) -> str:
    """One of Spark's messages without its error class, SQL state, plan and stack."""
    line = str(message).strip().partition("\n")[0]
    return re.sub(r"^\[[A-Z_0-9.]+\] | SQLSTATE: .*", "", line).rstrip(".;: ")
