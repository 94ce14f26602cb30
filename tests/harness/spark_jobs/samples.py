"""Small events, the options that read them, and what a job has made of them."""

from datetime import timedelta

from spark_jobs.demo.events import OPENING
from tests.harness.spark_jobs import tools
from tests.harness.spark_jobs.tools import as_records, messages

TOTALS = ("--time-field", "at", "--window", "1 minute", "--agg", "sum(amount) AS total")
TIMED = ("--schema", "amount LONG, at TIMESTAMP")
ANY_TIME = {"message.timestamp.after.max.ms": 2**63 - 1}


def event(second, **more):
    return {"amount": 1, "at": (OPENING + timedelta(seconds=second)).isoformat()} | more


def numbers(span, **more):
    return as_records(({"n": n} for n in span), **more)


def total(address, topic):
    return sum(tools.latest_totals(address, topic).values())


def reasons(address, topic):
    return [dict(m.headers())["dead-letter-reason"].decode() for m in messages(address, topic)]
