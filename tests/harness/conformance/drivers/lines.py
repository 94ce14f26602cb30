"""The loop of the drivers that are written in Python."""

import sys
import traceback


def serve(driver, code_of):
    """Each call is a method of `driver`. `code_of` finds Kafka's code in an exception."""
    for line in sys.stdin:
        name, *words = line.split()
        try:
            result = getattr(driver, name)(*(int(w) if w.isdigit() else w for w in words))
        except Exception as error:
            traceback.print_exc()
            result = ["error", code_of(error)]
        print(*result or (), flush=True)
