"""The child process of `klamm.testing`: it hosts a test's brokers and does as it is told.

Commands and replies are lines of JSON on the socket that is its standard input. Two threads wait
for that socket's end and for the parent's, so that not even a stuck loop keeps the process alive.
"""

import asyncio
import json
import logging
import os
import signal
import socket
import threading
import time
from contextlib import suppress
from typing import NoReturn

from common.settings import ConfigError
from host.real import system
from klamm._testbed.brokers import MistakeError, UnableError
from klamm._testbed.commands import Commands
from protocol.errors import KafkaError, code_name
from storage.errors import DirectoryError

log = logging.getLogger(__name__)

_COMMAND_S = 60
_PARENT_POLL_S = 0.2


def main(parent: int, directory: str) -> int:
    os.mkdir(directory, 0o700)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: _vanish(directory))
    threading.Thread(target=_watch, args=(parent, directory), daemon=True).start()
    system.raise_open_file_limit()
    asyncio.run(_serve(directory))
    return 0


def _vanish(directory: str) -> NoReturn:
    """Becoming `rm` ends every thread first, so that none can make a file behind it."""
    os.execv("/bin/sh", ["sh", "-c", 'command -p rm -rf -- "$0"', directory])


def _watch(parent: int, directory: str) -> None:
    """The socket outlives a parent whose forks still hold it."""
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL_S)
    _vanish(directory)


async def _serve(directory: str) -> None:
    loop, channel = asyncio.get_running_loop(), socket.socket(fileno=0)
    lines: asyncio.Queue[bytes] = asyncio.Queue()

    def listen() -> None:
        with suppress(OSError):
            for line in channel.makefile("rb"):
                loop.call_soon_threadsafe(lines.put_nowait, line)
        _vanish(directory)

    threading.Thread(target=listen, daemon=True).start()
    commands = Commands(directory)
    while True:
        number, name, arguments = json.loads(await lines.get())
        reply = json.dumps([number, *await _obey(commands, name, arguments)])
        with suppress(OSError):  # `listen` meets it too
            await asyncio.to_thread(channel.sendall, reply.encode() + b"\n")


async def _obey(commands: Commands, name: str, arguments: dict[str, object]) -> tuple[str, object]:
    try:
        async with asyncio.timeout(_COMMAND_S):
            return "done", await getattr(commands, name)(**arguments)
    except (MistakeError, ConfigError) as error:
        return "mistake", str(error)
    except KafkaError as error:
        return "failed", code_name(error.code) + (f": {error.message}" if error.message else "")
    except TimeoutError:
        return "failed", f"The brokers did not finish `{name}` in time."
    except (UnableError, DirectoryError, OSError) as error:
        return "failed", str(error)
    except Exception as fault:
        log.exception("Internal error")
        return "failed", f"`{name}` has met an internal error: {fault!r}"
