"""`klamm spark` in another Python, such as the last release's, with one Spark for many jobs."""

import json
import os
import subprocess
from contextlib import suppress

import psutil

from tests.harness.processes import spawn

_PROGRAM = """
import contextlib, io, json, sys
from klamm.__main__ import main
from pyspark.sql import SparkSession

for request in map(json.loads, sys.stdin):
    if isinstance(request, str):
        print(json.dumps(SparkSession.active().sql(request).first()), flush=True)
        continue
    sys.argv = ["klamm", "spark", *request]
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        status = main()
    print(json.dumps([status, printed.getvalue()]), flush=True)
"""


class Worker:
    def __init__(self, python, directory):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        variables = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"}
        self._process = spawn([python, "-I", "-c", _PROGRAM], cwd=directory, env=variables, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.communicate()

    def run(self, *arguments):
        """Run one job to its end, and give what it printed."""
        status, printed = self._ask(list(map(str, arguments)))
        assert status == 0, printed
        return printed

    def first_row(self, sql):
        """Run a query in the Spark that the jobs have used."""
        return self._ask(sql)

    def _ask(self, request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def cpu_s(self):
        """Of Python and of its JVM."""
        return sum(sum(process.cpu_times()[:4]) for process in self._family())

    def _family(self):
        python = psutil.Process(self._process.pid)
        return [python, *python.children()]
