"""The script that `klamm spark --script` names, with which spark-submit runs a job.

spark-submit takes whatever python3 it finds. That may be too old, and need not have klamm
installed, so this file says where klamm is before it runs the command.
"""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    if sys.hexversion < 0x030B0000:
        sys.exit("klamm spark: the jobs need Python 3.11 or later: set PYSPARK_PYTHON")
    # Last, so that the pyspark which spark-submit chose wins over one installed beside klamm.
    sys.path.append(str(Path(__file__).resolve().parents[2]))
    sys.argv.insert(1, "spark")
    runpy.run_module("klamm", run_name="__main__")
