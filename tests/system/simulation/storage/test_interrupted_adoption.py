"""An adoption that is cut short leaves directories whose refusal still names the right cause."""

from functools import partial

from storage.directories.directories import LogDirectories
from storage.errors import DirectoryError
from tests.harness.simulation import slips
from tests.harness.simulation.run import simulate
from tests.harness.simulation.scenarios.stage import staged, wait


def test_a_directory_is_marked_before_it_gets_its_new_cluster_id(monkeypatch):
    claim = LogDirectories.claim

    def claim_and_fail(directories, identity):
        claim(directories, identity)
        raise DirectoryError("The adoption ends here.")

    async def story():
        world, first, *_ = await staged()
        monkeypatch.setattr(LogDirectories, "claim", claim_and_fail)
        exits = []
        first.next_life, first.on_exit = partial(slips.run_alone, world, adopt=True), exits.append
        first.stop()
        await wait(world, lambda: any(exits), "no refusal")
        assert "used by a standalone broker" in exits[-1]

    simulate(story())
