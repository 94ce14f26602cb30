"""The child process of `klamm.testing`, which hosts a test's brokers and runs its commands.

Commands and replies are lines of JSON on the socket that is its standard input. One thread waits
for that socket to close and another for the parent to end, so the process exits even if its loop is
stuck.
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
from klamm._testbed.commands import Commands
from klamm._testbed.errors import MistakeError, UnableError
from protocol.errors import KafkaError, code_name
from storage.errors import DirectoryError

log = logging.getLogger(__name__)

_COMMAND_TIMEOUT_S = 60
_PARENT_POLL_S = 0.2


def main(arguments: list[str]) -> int:
    """Serve commands. The arguments are `_testbed`, the parent's process id and a directory."""
    _, parent, directory = arguments
    os.mkdir(directory, 0o700)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: _remove_data_and_exit(directory))
    threading.Thread(target=_watch_parent, args=(int(parent), directory), daemon=True).start()
    system.raise_open_file_limit()
    asyncio.run(_serve(directory))
    return 0


def _remove_data_and_exit(directory: str) -> NoReturn:
    """Replace this process with `rm`. That ends every thread first, so none can add a file."""
    os.execv("/bin/sh", ["sh", "-c", 'command -p rm -rf -- "$0"', directory])


def _watch_parent(parent: int, directory: str) -> None:
    """Exit when the parent does. The socket would stay open if a fork of the parent held it."""
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL_S)
    _remove_data_and_exit(directory)


async def _serve(directory: str) -> None:
    loop, channel = asyncio.get_running_loop(), socket.socket(fileno=0)
    lines: asyncio.Queue[bytes] = asyncio.Queue()

    def listen() -> None:
        with suppress(OSError):
            for line in channel.makefile("rb"):
                loop.call_soon_threadsafe(lines.put_nowait, line)
        _remove_data_and_exit(directory)

    threading.Thread(target=listen, daemon=True).start()
    commands = Commands(directory)
    while True:
        number, name, arguments = json.loads(await lines.get())
        reply = json.dumps([number, *await _execute(commands, name, arguments)])
        with suppress(OSError):  # `listen` sees the closed socket too, and exits
            await asyncio.to_thread(channel.sendall, reply.encode() + b"\n")


async def _execute(
    commands: Commands, name: str, arguments: dict[str, object]
) -> tuple[str, object]:
    """Run one command. Return "done" and its result, or "mistake" or "failed" and a message."""
    try:
        async with asyncio.timeout(_COMMAND_TIMEOUT_S):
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
