"""Where things lie in this checkout."""

from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).with_name("programs")  # what tests run as processes of their own
