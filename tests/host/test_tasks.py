import asyncio

from tests.harness.host.tools import until


def test_soon_runs_a_chain_in_order_within_one_pass(run):
    async def scenario(host):
        seen = []
        host.tasks.soon(lambda: host.tasks.soon(lambda: seen.append("chained")))
        host.tasks.soon(lambda: seen.append("second"))
        asyncio.get_running_loop().call_soon(seen.append, "loop")
        assert seen == []
        await until(lambda: len(seen) == 3)
        assert seen == ["second", "chained", "loop"]

    run(scenario)


def test_last_waits_for_all_that_soon_has_queued_in_its_pass(run):
    async def scenario(host):
        seen = []
        host.tasks.last(lambda: seen.append("last"))
        host.tasks.soon(lambda: host.tasks.soon(lambda: seen.append("chained")))
        asyncio.get_running_loop().call_soon(seen.append, "loop")
        await until(lambda: len(seen) == 3)
        assert seen == ["chained", "last", "loop"]

    run(scenario)


def test_faults_are_reported_and_spare_other_work(run):
    async def fail():
        raise KeyError

    async def scenario(host):
        faults, seen = [], []
        host.tasks.on_fault = lambda fault: faults.append(type(fault))
        cancelled = asyncio.Future()
        cancelled.cancel()
        host.tasks.soon(cancelled.result)
        host.tasks.soon(lambda: seen.append("spared"))
        host.tasks.later(0, lambda: 1 / 0)
        host.tasks.spawn(fail())
        await until(lambda: len(faults) == 3)
        assert set(faults) == {asyncio.CancelledError, ZeroDivisionError, KeyError}
        assert seen == ["spared"]

    run(scenario)


def test_periodic_work_goes_on_after_a_fault(run):
    async def scenario(host):
        faults, runs = [], []
        host.tasks.on_fault = faults.append

        async def work():
            runs.append(None)
            if len(runs) == 1:
                raise KeyError

        host.tasks.every(lambda: 1, work, "working")
        await until(lambda: len(runs) >= 3)
        assert len(faults) == 1

    run(scenario)


def test_close_waits_for_tasks_and_silences_everything_else(run):
    async def scenario(host):
        seen = []

        async def linger():
            try:
                seen.append("started")
                await asyncio.Future()
            finally:
                await asyncio.sleep(0)
                seen.append("cleaned up")

        host.tasks.spawn(linger())
        await until(lambda: seen)
        host.tasks.soon(lambda: seen.append("soon"))
        host.tasks.later(0, lambda: seen.append("later"))
        await host.tasks.close()
        assert seen == ["started", "cleaned up"]
        late = host.tasks.spawn(linger())
        await until(late.done)
        assert seen == ["started", "cleaned up"]

    run(scenario)


def test_a_task_may_close_its_own_node(run):
    async def scenario(host):
        closing = host.tasks.spawn(host.tasks.close())
        await until(closing.done)
        assert not closing.cancelled()

    run(scenario)


def test_serving_an_event_runs_what_is_soon_at_once_and_leaves_what_is_last(run):
    async def scenario(host):
        tasks, seen = host.tasks, []

        def event():
            tasks.last(lambda: seen.append("last"))
            tasks.soon(lambda: tasks.soon(lambda: seen.append("chained")))
            seen.append("event")

        tasks.serve(event)
        assert seen == ["event", "chained"]
        await until(lambda: len(seen) > 2)
        assert seen == ["event", "chained", "last"]

    run(scenario)


def test_supervised_work_restarts_and_is_failing_until_it_has_run_for_a_while(run, monkeypatch):
    monkeypatch.setattr("host.tasks.RECOVERED_AFTER_MS", 20)

    async def scenario(host):
        faults, failing_at_start = [], []
        host.tasks.on_fault = lambda fault: faults.append(type(fault))
        cancelled = asyncio.Future()
        cancelled.cancel()

        async def work():
            failing_at_start.append(host.tasks.failing())
            if len(failing_at_start) == 1:
                raise KeyError
            await (cancelled if len(failing_at_start) == 2 else asyncio.Future())

        task = host.tasks.supervise("counting sheep", work)
        await until(lambda: len(failing_at_start) == 3 and not host.tasks.failing())
        assert faults == [KeyError, asyncio.CancelledError]
        assert [len(each) for each in failing_at_start] == [0, 1, 1]
        assert "counting sheep" in failing_at_start[1][0]
        assert not task.done()

    run(scenario)


def test_supervised_work_that_is_cancelled_is_not_failing_and_does_not_restart(run):
    async def scenario(host):
        faults = []
        host.tasks.on_fault = faults.append
        task = host.tasks.supervise("dividing", lambda: 1 / 0)
        await until(host.tasks.failing)
        task.cancel()
        await until(task.done)
        assert task.cancelled()
        assert not host.tasks.failing()

    run(scenario)


def test_periodic_work_is_failing_until_a_run_succeeds(run):
    async def scenario(host):
        host.tasks.on_fault = lambda _: None
        divisors = [0]
        host.tasks.every(lambda: 1, lambda: divisors.append(1 / divisors[-1]), "dividing")
        await until(host.tasks.failing)
        divisors.append(1)
        await until(lambda: not host.tasks.failing())
        assert len(divisors) > 2

    run(scenario)
