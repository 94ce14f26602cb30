"""Any input gives a result or our own error: briefly with Hypothesis, at length with atheris."""

import logging
import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.harness.checkout import CHECKOUT
from tests.harness.fuzz.seeds import seeds
from tests.harness.fuzz.targets import TARGETS

SOAK_SECONDS = int(os.environ.get("KLAMM_FUZZ_SECONDS", "120"))
EXAMPLES = {"request": 1500, "pattern": 300, "coordinator": 120, "dump": 400, "recovery": 500}
EXTREMES = [b"\0", b"\1", b"\x7f", b"\x80", b"\xff", b"-", b"\n", b"\\", b"9" * 20, b"\xff" * 10]
EXTREMES += [top + rest * n for top, rest in ((b"\x7f", b"\xff"), (b"\x80", b"\0")) for n in (3, 7)]

each_target = pytest.mark.parametrize("name", TARGETS)


@st.composite
def damaged(draw, sound):
    data = bytearray(draw(st.sampled_from(sound)))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        piece = draw(st.sampled_from(EXTREMES) | st.binary(max_size=8))
        replaced = draw(st.sampled_from([len(piece)] * 5 + [0, 1, len(data)]))
        data[at : at + replaced] = piece
    return bytes(data)


@each_target
def test_sound_input_passes(name):
    for seed in seeds(name):
        TARGETS[name](seed)


@each_target
def test_damaged_input_gives_a_result_or_our_own_error(name, caplog):
    caplog.set_level(logging.CRITICAL)

    @settings(
        max_examples=EXAMPLES.get(name, 700),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(damaged(seeds(name)))
    def check(data):
        TARGETS[name](data)

    check()


@pytest.mark.soak
@pytest.mark.timeout(SOAK_SECONDS + 600)
@each_target
def test_guided_fuzzing_finds_nothing(name, tmp_path):
    command = [sys.executable, "-m", "tests.harness.fuzz.guided", name, tmp_path, str(SOAK_SECONDS)]
    # libFuzzer's limit is on peak memory, which a child starts with from its parent. So the parent
    # is a shell, and not pytest.
    command = ["sh", "-c", '"$@"; exit', "sh", *command]
    run = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-4000:] + run.stderr[-4000:]
    print(name, run.stderr.splitlines()[-1])  # how many inputs it tried
