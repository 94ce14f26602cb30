import asyncio

import pytest

from host.real import real_host


@pytest.fixture
def run():
    """Runs `scenario(host)` on a real host. A fault that nobody expected fails the test."""

    def run(scenario):
        faults = []

        async def main():
            asyncio.get_running_loop().set_exception_handler(lambda _, fault: faults.append(fault))
            host = real_host()
            host.tasks.on_fault = faults.append
            async with asyncio.timeout(30):
                await scenario(host)
                await host.tasks.close()

        asyncio.run(main())
        assert not faults

    return run
