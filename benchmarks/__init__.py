"""Benchmarks of real broker processes: `python -m benchmarks --help`."""
