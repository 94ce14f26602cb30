"""A disk in memory, which fails in the ways that real ones do.

A `Drive` outlives its node. `mount()` gives a `host.Disk` for one life; `crash()` ends that life
and keeps the page cache; `lose_power()` also drops or tears what was not synced. Of a file's
unsynced writes any sector may be missing. Of a directory's unsynced changes of name, those up to
some point survive, as on a file system with a journal.
"""

import copy
import errno
import os
import posixpath
from functools import lru_cache

from host.disk import ColdReadError, Usage
from tests.harness.simulation.fakes.loop_guard import LoopGuard

SECTOR_BYTES = 512


def _error(number, path):
    return OSError(number, os.strerror(number), path)


@lru_cache(4096)
def _names(path):
    return [name for name in posixpath.normpath(path).split("/") if name not in ("", ".")]


def _put(data, position, piece):
    data.extend(bytes(max(0, position - len(data))))
    data[position : position + len(piece)] = piece


def _resize(data, size):
    data[size:] = bytes(max(0, size - len(data)))


class _Content:
    def __init__(self):
        self.data = bytearray()
        self.durable = bytearray()
        self.pending = []  # (position, bytes) for a write, (size, None) for a truncation
        self.modified_ms = 0
        self.cold = False

    def sync(self, changes):
        """Make durable those of the pending changes that a sync found when it began."""
        begun = {id(change) for change in changes}
        while self.pending and id(self.pending[0]) in begun:
            position, piece = self.pending.pop(0)
            if piece is None:
                _resize(self.durable, position)
            else:
                _put(self.durable, position, piece)

    def lose_power(self, random):
        data, stale = self.durable, set()
        loss = random.choice([0, 0, 0.1, 0.5])
        for position, piece in self.pending[: random.randint(0, len(self.pending))]:
            if piece is None:
                _resize(data, position)
                continue
            end = position + len(piece)
            for sector in range(position // SECTOR_BYTES, -(-end // SECTOR_BYTES)):
                if random.random() < loss:
                    stale.add(sector)
                if sector not in stale:
                    start = max(position, sector * SECTOR_BYTES)
                    _put(
                        data,
                        start,
                        piece[start - position : (sector + 1) * SECTOR_BYTES - position],
                    )
            if random.random() < 0.5:
                _resize(data, max(end, len(data)))
        self.data, self.pending, self.cold = bytearray(data), [], True


class _Folder:
    def __init__(self):
        self.names = {}
        self.durable = {}
        self.pending = []  # each an atomic change: by name, the new node or None
        self.modified_ms = 0

    def change(self, names):
        self.pending.append(names)
        _apply(self.names, names)

    def sync(self, changes):
        for names in changes:
            _apply(self.durable, names)
        self.pending = []

    def lose_power(self, random):
        self.sync(self.pending[: random.randint(0, len(self.pending))])
        self.names = dict(self.durable)
        for node in self.names.values():
            node.lose_power(random)


def _apply(names, change):
    for name, node in change.items():
        if node is None:
            names.pop(name, None)
        else:
            names[name] = node


def _walk(node):
    if isinstance(node, _Content):
        yield node
    else:
        for child in node.names.values():
            yield from _walk(child)


class Drive:
    def __init__(self, random, directories=()):
        """`directories` exist from the start, durably, as mount points do."""
        self.random = random
        self.root = _Folder()
        self.life = 0
        self.locks = set()
        self.guard = LoopGuard()
        self.syncs = 0
        self.reads = 0
        self.bytes_read = 0
        self._faults = []
        self._changes_left = None
        for path in directories:
            folder = self.root
            for name in filter(None, path.split("/")):
                folder.durable[name] = folder.names.setdefault(name, _Folder())
                folder = folder.names[name]

    def mount(self, clock, blocking, *, guarded=False):
        """A `guarded` disk is a node's own, and refuses what would hold that node's loop."""
        return MemoryDisk(self, clock, blocking, self.guard if guarded else None)

    def off_the_loop(self):
        """Return the context in which a thread or a helper process uses the drive."""
        return self.guard

    def crash(self):
        """Kill the process: whatever it still tries on its disk fails and has no effect."""
        self.life += 1
        self.locks.clear()
        self._changes_left = None

    def crash_after(self, changes):
        """Crash in place of a later write, sync or change of name."""
        self._changes_left = changes

    def lose_power(self):
        self.crash()
        self.root.lose_power(self.random)

    def fail(self, prefix, number=errno.EIO):
        """Make all use of the paths that start with `prefix` fail; for ENOSPC, only growth."""
        self._faults.append((prefix, number))

    def heal(self):
        self._faults.clear()

    def drop_cache(self):
        """Make each file's next cached read raise ColdReadError."""
        for content in _walk(self.root):
            content.cold = True

    def flip(self, path, position):
        """Rot one byte, leaving the file's time as it is."""
        content = self.find(path)
        for data in (content.data, content.durable):
            if position < len(data):
                data[position] ^= 0xFF

    def find(self, path):
        node = self.root
        try:
            for name in _names(path):
                node = node.names[name]
        except AttributeError:
            raise _error(errno.ENOTDIR, path) from None
        except KeyError:
            raise _error(errno.ENOENT, path) from None
        return node

    def check(self, life, path, *, changes=False, grows=False):
        if changes and life == self.life and self._changes_left is not None:
            self._changes_left -= 1
            if self._changes_left < 0:
                self.crash()
        if life != self.life:
            raise OSError(errno.EIO, "The process has crashed", path)
        for prefix, number in self._faults:
            if path.startswith(prefix) and (grows or number != errno.ENOSPC):
                raise _error(number, path)


class MemoryDisk:
    def __init__(self, drive, clock, blocking, guard=None):
        self.guard = guard
        self.drive = drive
        self.clock = clock
        self.blocking = blocking
        self._life = drive.life

    @property
    def crashed(self):
        return self._life != self.drive.life

    def for_a_helper(self):
        """Return the same disk for a helper process, which dies with the node or by `unmount`."""
        disk = copy.copy(self)
        disk.guard = None
        return disk

    def unmount(self):
        """End the process that uses this disk, so that its `finally` blocks can change nothing."""
        self._life = -1

    def check(self, path, **kind):
        self.drive.check(self._life, path, **kind)

    def _find(self, path):
        self.check(path)
        return self.drive.find(path)

    def _parent(self, path):
        folder, name = posixpath.split(posixpath.normpath(path))
        parent = self._find(folder)
        if not isinstance(parent, _Folder):
            raise _error(errno.ENOTDIR, path)
        return parent, name

    def _create(self, path, kind):
        parent, name = self._parent(path)
        if name not in parent.names:
            self.check(path, changes=True, grows=True)
            parent.change({name: kind()})
            parent.names[name].modified_ms = self.clock.now_ms()
        elif not isinstance(parent.names[name], kind):
            raise _error(errno.EEXIST, path)

    def open(self, path, *, create=False):
        if create:
            self._create(path, _Content)
        return MemoryFile(self, path)

    def read(self, path):
        file = self.open(path)
        return file.read(0, file.size())

    def write(self, path, data):
        file = self.open(path, create=True)
        file.truncate(0)
        file.write(0, data)

    def replace(self, path, data, *, private=False):
        self.write(path + ".tmp", data)
        self.sync(path + ".tmp")
        self.rename(path + ".tmp", path)
        self.sync_directory(posixpath.dirname(path))

    def list(self, directory):
        return sorted(self._find(directory).names)

    def exists(self, path):
        try:
            return bool(self._find(path))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def is_directory(self, path):
        return self.exists(path) and isinstance(self._find(path), _Folder)

    def size(self, path):
        return len(self._find(path).data)

    def file_id(self, path):
        return self._find(path)

    def modified_ms(self, path):
        return self._find(path).modified_ms

    def make_directory(self, path):
        path = posixpath.normpath(path)
        if not self.is_directory(path):
            self.make_directory(posixpath.dirname(path))
            self._create(path, _Folder)

    def rename(self, source, target):
        node = self._find(source)
        (old_parent, old_name), (new_parent, new_name) = self._parent(source), self._parent(target)
        if getattr(new_parent.names.get(new_name), "names", None):
            raise _error(errno.ENOTEMPTY, target)
        self.check(source, changes=True)
        if old_parent is new_parent:
            old_parent.change({old_name: None, new_name: node})
        else:
            new_parent.change({new_name: node})
            old_parent.change({old_name: None})

    def remove(self, path):
        if not self.exists(path):
            return
        for name in self.list(path) if self.is_directory(path) else ():
            self.remove(f"{path}/{name}")
        self.check(path, changes=True)
        parent, name = self._parent(path)
        parent.change({name: None})

    def sync(self, path):
        if self.guard:
            self.guard.note_sync(path)
        self.check(path, changes=True)
        node = self._find(path)
        node.sync(list(node.pending))
        self.drive.syncs += 1

    sync_directory = sync

    def write_back(self, path):
        """It promises nothing, so nothing becomes durable here."""
        self.check(path)

    def lock(self, path):
        self._create(path, _Content)
        if path in self.drive.locks:
            raise _error(errno.EAGAIN, path)
        self.drive.locks.add(path)
        return lambda: self.crashed or self.drive.locks.discard(path)

    def usage(self, path):
        used = sum(len(content.data) for content in _walk(self._find(path)))
        return Usage(1 << 40, (1 << 40) - used)


class MemoryFile:
    """Finds its file by name at each use, as a real one does once its descriptor is evicted."""

    def __init__(self, disk, path):
        self.disk = disk
        self.path = path
        self.truncations = 0
        self._closed = False

    def _content(self, **kind):
        if self._closed:
            raise _error(errno.EBADF, self.path)
        self.disk.check(self.path, **kind)
        content = self.disk.drive.find(self.path)
        if not isinstance(content, _Content):
            raise _error(errno.EISDIR, self.path)
        return content

    def size(self):
        return len(self._content().data)

    def fetch(self, content, position, length):
        self.disk.check(self.path)
        data = bytes(content.data[position : position + length])
        content.cold = False
        self.disk.drive.reads += 1
        self.disk.drive.bytes_read += len(data)
        return data

    def read(self, position, length):
        if self.disk.guard:
            self.disk.guard.note_read(self.path)
        return self.fetch(self._content(), position, length)

    def read_cached(self, position, length):
        if self._content().cold:
            raise ColdReadError(self, position, length)
        return self.fetch(self._content(), position, length)

    async def load(self, position, length):
        content = self._content()
        return await self.disk.blocking(lambda: self.fetch(content, position, length))

    def region(self, position, length):
        return MemoryRegion(self, self._content(), position, length)

    def write(self, position, data):
        self._write(self._content(), position, bytes(data))

    def _write(self, content, position, data):
        written = data
        try:
            self.disk.check(self.path, changes=True, grows=position + len(data) > len(content.data))
        except OSError:
            written = b"" if self.disk.crashed else data[: len(data) // 2]
            raise
        finally:
            if written:
                _put(content.data, position, written)
                content.pending.append((position, written))
                content.modified_ms = self.disk.clock.now_ms()

    async def store(self, position, data):
        content, data = self._content(), bytes(data)
        await self.disk.blocking(lambda: self._write(content, position, data))

    def truncate(self, size):
        content = self._content(changes=True)
        self.truncations += 1
        _resize(content.data, size)
        content.pending.append((size, None))
        content.modified_ms = self.disk.clock.now_ms()

    async def sync(self):
        await self.disk.blocking(self.prepare_sync())

    def prepare_sync(self):
        content = self._content()
        changes = list(content.pending)

        def sync():
            self.disk.check(self.path, changes=True)
            content.sync(changes)
            self.disk.drive.syncs += 1

        return sync

    def check_name(self, size):
        if self.disk.size(self.path) < size:
            raise _error(errno.ENOENT, self.path)

    def rename(self, path):
        self.disk.rename(self.path, path)
        self.path = path

    def close(self):
        self._closed = True


class MemoryRegion:
    def __init__(self, file, content, position, length):
        self._file = file
        self._content = content
        self._position = position
        self._length = length
        self._truncations = file.truncations

    def __len__(self):
        return self._length

    def read(self, start=0, length=None):
        """Like `load`, at once: for a simulated network, and for tests."""
        if self._file.truncations != self._truncations:
            raise _error(errno.ESTALE, self._file.path)
        length = min(self._length if length is None else length, self._length - start)
        return self._file.fetch(self._content, self._position + start, length)

    async def load(self, start, length):
        return await self._file.disk.blocking(lambda: self.read(start, length))
