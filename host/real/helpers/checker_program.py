"""The program of the helper process that checks data in shared memory.

The memory opens with the CPU time that the checks have taken, and then has `SLOTS` slots. A slot
holds two sizes, a pickled check with its arguments, and the data. The helper sends one byte when it
is ready. From then on the node sends a slot's number as one byte, and gets the verdict as one byte.
"""

import importlib
import mmap
import pickle
import socket
import struct
import time
from contextlib import suppress

from host.real import system

CPU = struct.Struct("d")
SIZES = struct.Struct("II")
SLOTS = 8
SLOT_BYTES = (1 << 20) + (64 << 10)  # enough for the largest batch under default settings
MEMORY_BYTES = CPU.size + SLOTS * SLOT_BYTES


def slot_in(memory: memoryview, number: int) -> memoryview:
    start = CPU.size + number * SLOT_BYTES
    return memory[start : start + SLOT_BYTES]


def main(socket_descriptor: str, memory_descriptor: str, module: str) -> None:
    system.end_with_parent()
    system.keep_freed_memory()
    importlib.import_module(module)  # now, so that no check waits for it
    memory = memoryview(mmap.mmap(int(memory_descriptor), MEMORY_BYTES))
    began_s = time.process_time()
    with socket.socket(fileno=int(socket_descriptor)) as node, suppress(ConnectionError):
        node.send(b"\0")
        while number := node.recv(1):
            slot = slot_in(memory, number[0])
            call_bytes, data_bytes = SIZES.unpack_from(slot)
            data_at = SIZES.size + call_bytes
            check, arguments = pickle.loads(slot[SIZES.size : data_at])
            is_sound = check(slot[data_at : data_at + data_bytes], *arguments)
            CPU.pack_into(memory, 0, time.process_time() - began_s)
            node.send(bytes([is_sound]))
