"""Runs one target under atheris: `python -m tests.harness.fuzz.guided TARGET DIRECTORY SECONDS`.

The corpus grows in the directory, and an input that fails is left there. So is one that takes
over 10 s or 1 GB. To replay it, pass its bytes to the target.
"""

import logging
import sys
from pathlib import Path

import atheris

INSTRUMENTED = ["broker.coordinators", "broker.security", "protocol", "storage"]


def main(name, directory, seconds):
    with atheris.instrument_imports(include=INSTRUMENTED):
        from protocol import codec
        from tests.harness.fuzz.seeds import seeds
        from tests.harness.fuzz.targets import TARGETS, VERSIONS

    if name == "request":  # readers are compiled, not imported
        for api, version in VERSIONS:
            atheris.instrument_func(
                codec.reader(api.request, version, version >= api.first_flexible)
            )
    corpus = Path(directory, "corpus")
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(name)):
        (corpus / f"seed-{number}").write_bytes(seed)
    logging.disable()
    limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", "-max_len=4096"]
    atheris.Setup([name, str(corpus), f"-artifact_prefix={directory}/", *limits], TARGETS[name])
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
