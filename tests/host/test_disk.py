import asyncio
import os
import subprocess
import sys
import threading

import psutil
import pytest

from host.disk import ColdReadError
from host.real.disk import RealDisk
from host.real.files import DescriptorCache, RealFile
from tests.harness.host.tools import CONTENT, evict, filled, until
from tests.harness.waiting import eventually

TRY_LOCK = """
import fcntl, sys
file = open(sys.argv[1], "a")
try:
    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError:
    sys.exit(3)
print("locked", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def disk():
    return RealDisk(asyncio.to_thread)


def descriptors():
    return psutil.Process().num_fds()


def small_cache(directory, count, capacity, blocking=asyncio.to_thread):
    cache = DescriptorCache(capacity)
    for number in range(count):
        (directory / str(number)).write_text(f"file {number}")
    return [RealFile(str(directory / str(number)), cache, blocking) for number in range(count)]


def test_files_share_a_bounded_number_of_descriptors(tmp_path):
    files, before = small_cache(tmp_path, 50, capacity=4), descriptors()
    for file in files:
        file.write(0, b"F")
    assert [file.read(0, 99) for file in files] == [b"File %d" % n for n in range(50)]
    assert descriptors() <= before + 4
    for file in files:
        file.close()
    assert descriptors() <= before


def test_a_read_in_a_thread_keeps_its_descriptor_through_eviction(run, tmp_path):
    async def scenario(host):
        gate = threading.Event()

        async def held_up(work):
            return await host.blocking(lambda: gate.wait(30) and work())

        first, *others = small_cache(tmp_path, 4, capacity=1, blocking=held_up)
        reading = host.tasks.spawn(first.load(0, 99))
        await until(lambda: first.descriptor)
        for file in others:
            file.size()
        gate.set()
        assert await reading == b"file 0"

    run(scenario)


def test_a_region_survives_eviction_close_and_removal(run, tmp_path):
    async def scenario(host):
        file, other = small_cache(tmp_path, 2, capacity=1, blocking=host.blocking)
        region = file.region(2, 3)
        other.size()
        file.close()
        os.unlink(file.path)
        assert await region.load(1, 99) == b"e "
        held = descriptors()
        del region
        await until(lambda: descriptors() < held)

    run(scenario)


def test_a_region_follows_a_renamed_file(disk, tmp_path):
    file, other = small_cache(tmp_path, 2, capacity=1)
    region = file.region(0, 6)
    file.rename(str(tmp_path / "moved"))
    other.size()
    assert asyncio.run(region.load(0, 6)) == b"file 0"
    assert disk.list(str(tmp_path)) == ["1", "moved"]


def test_a_region_does_not_show_what_was_written_after_a_truncation(disk, tmp_path):
    file = filled(disk, tmp_path / "log", b"old")
    region = file.region(0, 3)
    file.truncate(0)
    file.write(0, b"new")
    with pytest.raises(OSError, match="truncated"):
        asyncio.run(region.load(0, 3))


@pytest.mark.parametrize("change", ["cut", "removed", "replaced"])
def test_a_located_region_is_read_only_from_the_file_that_it_was_in(disk, tmp_path, change):
    file, other = filled(disk, tmp_path / "log", b"old"), filled(disk, tmp_path / "new", b"new")
    place = file.region(1, 2).locate()
    assert place.read(disk) == b"ld"
    if change == "cut":
        file.truncate(2)
    elif change == "removed":
        disk.remove(file.path)
    else:
        disk.rename(other.path, file.path)
    with pytest.raises(OSError, match="changed while"):
        place.read(disk)


def test_a_closed_or_missing_file_fails_at_its_first_use(disk, tmp_path):
    closed, missing = filled(disk, tmp_path / "a", b""), disk.open(str(tmp_path / "b"))
    closed.close()
    with pytest.raises(OSError, match="closed"):
        closed.size()
    with pytest.raises(FileNotFoundError):
        missing.size()


def test_reads_are_short_only_at_the_end(disk, tmp_path):
    file = filled(disk, tmp_path / "log", b"abc")
    asyncio.run(file.store(3, b"def"))
    assert file.read(4, 9) == file.read_cached(4, 9) == asyncio.run(file.load(4, 9)) == b"ef"
    assert file.read_cached(6, 9) == b""


def test_a_cold_read_raises_and_succeeds_once_warmed(run, tmp_path):
    async def scenario(host):
        file = filled(host.disk, tmp_path / "log")
        cold = None
        while cold is None:  # a quick device may finish its read-ahead within the call
            await evict(file)
            try:
                file.read_cached(5, len(CONTENT))
            except ColdReadError as error:
                cold = error
        await cold.warm()
        assert file.read_cached(5, len(CONTENT)) == CONTENT[5:]

    run(scenario)


def test_replace_leaves_only_the_new_content(disk, tmp_path):
    path = str(tmp_path / "checkpoint")
    disk.write(path, b"a longer text")
    disk.replace(path, b"new")
    assert (disk.read(path), disk.list(str(tmp_path))) == (b"new", ["checkpoint"])


def test_remove_takes_files_trees_links_and_missing_names(disk, tmp_path):
    for name in ("tree/inner", "kept/inner"):
        disk.make_directory(str(tmp_path / name))
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to(tmp_path / "kept")
    for name in ("tree", "file", "link", "missing"):
        disk.remove(str(tmp_path / name))
    assert disk.list(str(tmp_path)) == ["kept"]
    assert disk.is_directory(str(tmp_path / "kept/inner"))


def test_a_lock_keeps_out_this_process_and_others_until_released(disk, tmp_path):
    path = str(tmp_path / ".lock")
    command = [sys.executable, "-c", TRY_LOCK, path]
    (tmp_path / "alias").symlink_to(tmp_path)
    release = disk.lock(path)
    with pytest.raises(BlockingIOError):
        disk.lock(str(tmp_path / "alias/.lock"))
    assert subprocess.run(command, input=b"").returncode == 3
    release()
    assert subprocess.run(command, input=b"").returncode == 0


def test_a_lock_held_by_another_process_is_refused_until_that_ends(disk, tmp_path):
    path = str(tmp_path / ".lock")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", TRY_LOCK, path], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(BlockingIOError):
            disk.lock(path)
    disk.lock(path)()


def test_a_second_release_leaves_the_next_holder_alone(disk, tmp_path):
    path = str(tmp_path / ".lock")
    first = disk.lock(path)
    first()
    second = disk.lock(path)
    first()
    with pytest.raises(BlockingIOError):
        disk.lock(path)
    second()


def test_the_last_region_of_a_large_deleted_file_does_not_free_it_on_the_loop(
    run, tmp_path, monkeypatch
):
    closed_by, close = {}, os.close

    def note_and_close(number):
        close(number)
        closed_by[number] = threading.get_ident()

    async def scenario(host):
        file = host.disk.open(f"{tmp_path}/segment", create=True)
        file.truncate(100 << 20)
        region, number = file.region(0, 10), file.borrow().number
        file.close()
        host.disk.remove(file.path)
        monkeypatch.setattr(os, "close", note_and_close)
        del region
        eventually(lambda: number in closed_by)
        assert closed_by[number] != threading.get_ident()

    run(scenario)
