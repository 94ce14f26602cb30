"""A simulated disk that keeps the letter case of names but ignores it, as macOS's does."""

import posixpath

from tests.harness.simulation.fakes.disk import Drive, MemoryDisk


def _stored(folder, name):
    return next((n for n in getattr(folder, "names", ()) if n.lower() == name.lower()), name)


class CaselessDrive(Drive):
    def mount(self, clock, blocking, *, guarded=False):
        return _CaselessDisk(self, clock, blocking, self.guard if guarded else None)

    def find(self, path):
        parent, name = posixpath.split(posixpath.normpath(path))
        if not name:
            return self.root
        folder = self.find(parent)
        if (stored := _stored(folder, name)) in getattr(folder, "names", ()):
            return folder.names[stored]
        raise FileNotFoundError(2, "No such file or directory", path)


class _CaselessDisk(MemoryDisk):
    def _parent(self, path):
        parent, name = super()._parent(path)
        return parent, _stored(parent, name)
