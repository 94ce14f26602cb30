import platform
import sys

import pytest

from tests.harness.processes import run

SCRIPT = """
import asyncio, resource
from host.real import real_host
from protocol.records import compression

async def main():
    real_host()
    packed = compression.compress(compression.LZ4, bytes(range(250)) * 3900)
    faults = []
    for _ in range(21):
        compression.decompress(compression.LZ4, packed)
        faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
    print(faults[-1] - faults[0])

asyncio.run(main())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other allocators have other habits.")
def test_unpacking_one_batch_after_another_takes_no_new_pages():
    assert int(run([sys.executable, "-c", SCRIPT]).stdout) < 500  # one batch fills 238
