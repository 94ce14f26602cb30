"""Start a broker, fill two topics, run three jobs as a user would, and show what they made.

Everything lives in a temporary folder, and the broker takes a free port.
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from host.network import Address
from spark_jobs.demo import events, topics

ORDERS = 3000
ROWS_SHOWN = 9

_KLAMM = (sys.executable, "-m", "klamm")


@contextmanager
def broker(folder: Path) -> Iterator[Address]:
    command = [*_KLAMM, "serve", "--override", "listeners=PLAINTEXT://127.0.0.1:0"]
    command.append("log.retention.ms=-1")  # the orders bear a fixed date, which is long past
    with (
        open(log := folder / "broker.log", "w") as errors,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        try:
            assert process.stdout
            if not (ready := re.search(rb"127\.0\.0\.1:(\d+)", process.stdout.readline())):
                raise SystemExit(f"The broker did not start:\n{log.read_text()}")
            yield Address("127.0.0.1", int(ready[1]))
        finally:
            process.terminate()


def job(folder: Path, address: Address, purpose: str, name: str, *options: str) -> None:
    arguments = ["spark", name, "--bootstrap-server", str(address), *options]
    arguments += ["--checkpoint", f"ck/{name}", "--once"]
    print(f"\n# {purpose}\n$ klamm {shlex.join(arguments)}", flush=True)
    if status := subprocess.run([*_KLAMM, *arguments], cwd=folder, check=False).returncode:
        raise SystemExit(status)


def ingest(folder: Path, address: Address) -> None:
    job(
        *(folder, address, "Archive the orders, and set aside what does not parse.", "ingest"),
        *("--topics", "orders", "--schema", events.ORDER_SCHEMA, "--time-field", "at"),
        *("--output", "lake", "--dead-letter-topic", "orders.bad"),
    )
    print()
    for path in sorted(folder.glob("lake/*/part-*")):
        print(f"  {path.relative_to(folder)}  {path.stat().st_size:,} bytes")
    letters = topics.read(address, "orders.bad")
    reasons = Counter(dict(letter.headers)[b"dead-letter-reason"] or b"" for letter in letters)
    for reason, count in reasons.most_common():
        print(f"  {count} dead letters: {reason.decode()}")


def aggregate(folder: Path, address: Address) -> None:
    job(
        *(folder, address, "Total each shop's orders, counting each order once.", "aggregate"),
        *("--topics", "orders", "--schema", events.ORDER_SCHEMA, "--time-field", "at"),
        *("--window", "20 minutes", "--watermark", "5 minutes", "--dedupe-by", "id"),
        *("--group-by", "shop", "--agg", "count(*) AS orders, sum(amount) AS cents"),
        *("--output-topic", "totals", "--max-records-per-batch", "1100"),
    )
    latest = {record.key: record.value for record in topics.read(address, "totals")}
    totals = [json.loads(value or b"") for value in latest.values()]
    print(f"\n  {'window':<13}{'shop':<8}{'orders':>7}{'revenue':>12}")
    for row in sorted(totals, key=lambda row: (row["window_start"], row["shop"]))[:ROWS_SHOWN]:
        window = f"{row['window_start'][11:16]}-{row['window_end'][11:16]}"
        print(f"  {window:<13}{row['shop']:<8}{row['orders']:>7}{row['cents'] / 100:>12,.2f}")


def join(folder: Path, address: Address) -> None:
    job(
        *(folder, address, "Match orders with payments made within five minutes.", "join"),
        *("--left-topic", "orders", "--left-schema", events.ORDER_SCHEMA),
        *("--right-topic", "payments", "--right-schema", events.PAYMENT_SCHEMA),
        *("--on", "id=order_id", "--time-field", "at", "--within", "5 minutes"),
        *("--output-topic", "paid"),
    )
    pairs = {record.key: json.loads(record.value or b"") for record in topics.read(address, "paid")}
    methods = Counter(pair["right"]["method"] for pair in pairs.values())
    shares = ", ".join(f"{count:,} by {method}" for method, count in methods.most_common())
    print(f"\n  {len(pairs):,} of {ORDERS:,} orders were paid in time: {shares}")


def main() -> None:
    orders, payments = events.generate(ORDERS)
    with tempfile.TemporaryDirectory(prefix="klamm-demo-") as name, broker(Path(name)) as address:
        topics.write(address, "orders", orders)
        topics.write(address, "payments", payments)
        print(f"A broker on {address} holds {len(orders):,} orders and {len(payments):,} payments.")
        print("Some are late, doubled or malformed.")
        for step in (ingest, aggregate, join):
            step(Path(name), address)
    print("\ndocs/manual/spark.md describes these jobs, and three more.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
