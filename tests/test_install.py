"""klamm as users get it: installed outside the checkout, beside packages of their own."""

import shutil
import sys
from pathlib import Path

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from tests.support.broker import Broker
from tests.support.processes import require, run

CHECKOUT = Path(__file__).parent.parent
SERVER_PACKAGES = {
    "broker",
    "client",
    "connect",
    "controller",
    "host",
    "protocol",
    "spark_jobs",
    "storage",
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree as it is now, committed or not."""
    git = require("git", "Git")
    copy = tmp_path_factory.mktemp("repository")
    listing = run(
        [git, "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=CHECKOUT
    )
    for name in listing.stdout.split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run([git, "init"], cwd=copy)
    run([git, "add", "."], cwd=copy)
    run([git, *author, "commit", "--no-gpg-sign", "--message", "Snapshot"], cwd=copy)
    return copy


@pytest.fixture(scope="module", params=["wheel", "git-url"])
def environment(request, repository, tmp_path_factory):
    """A fresh virtual environment that holds klamm and its run-time dependencies alone."""
    directory = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        # `build` makes the wheel from the source distribution, which checks that as well.
        run([sys.executable, "-m", "build", "--outdir", directory, repository])
        [requirement] = directory.glob("*.whl")
    else:
        requirement = f"git+{repository.as_uri()}"
    venv = directory / "venv"
    run([sys.executable, "-m", "venv", "--without-pip", venv])
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python"]
    run([*pip, "install", "--disable-pip-version-check", requirement], cwd=directory)
    return venv


@pytest.fixture
def project(tmp_path):
    """A user's folder, whose modules have the names of ours and must not be imported."""
    (tmp_path / "broker").mkdir()
    for name in ("broker/__init__.py", "storage.py"):
        (tmp_path / name).write_text(f"raise SystemExit('Imported {name} of the project.')\n")
    return tmp_path


def test_the_servers_packages_stay_out_of_the_top_level(environment):
    [site_packages] = environment.glob("lib/*/site-packages")
    top_level = {path.stem for path in site_packages.iterdir()}
    assert "klamm" in top_level
    assert not top_level & (SERVER_PACKAGES | {"tests", "benchmarks"})


@pytest.mark.parametrize("command", ["klamm", "python -m klamm"])
def test_the_installed_command_serves_a_group_from_a_users_folder(environment, project, command):
    executable, *arguments = command.split()
    program = [environment / "bin" / executable, *arguments]
    values = [b"record %d " % number * 20 for number in range(4)]
    with Broker(project, {"log.dirs": None}, program=program) as broker:
        for codec, value in zip(("gzip", "snappy", "lz4", "zstd"), values, strict=True):
            with KafkaProducer(
                bootstrap_servers=broker.address, compression_type=codec
            ) as producer:
                producer.send("installed", value).get(30)
        with KafkaConsumer(
            "installed",
            bootstrap_servers=broker.address,
            group_id="users",
            auto_offset_reset="earliest",
            consumer_timeout_ms=30_000,
        ) as consumer:
            assert [next(consumer).value for _ in values] == values
            consumer.commit()
            assert consumer.committed(TopicPartition("installed", 0)) == len(values)
        assert broker.stop() == 0
    assert (project / "klamm-data" / "installed-0").is_dir()
