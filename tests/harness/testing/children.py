"""The process behind a fixture, and its data."""

from pathlib import Path

import psutil


def child_of(brokers):
    return psutil.Process(brokers._child._process.pid)


def data_of(child):
    return Path(child.cmdline()[-1])


def has_ended(child):
    """An orphan stays a zombie where nothing reaps it, as in some containers."""
    try:
        return child.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
