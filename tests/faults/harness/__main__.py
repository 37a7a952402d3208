"""The long run: python -m tests.faults.harness"""

import argparse
import logging
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from math import ceil
from pathlib import Path

from tests.faults.harness.agents import installed_agent_clerks
from tests.faults.harness.injector import STORES
from tests.faults.harness.run import run, warm_up
from tests.faults.support import FORK
from tests.support.postgres_server import PostgresServer

TABLE = {
    "Operations": "operations",
    "Of those, three-turn conversations of real agents": "converse",
    "Injected faults": "faults",
    "**Violations**": "violations",
    "Entries verified": "entries",
    "Actions denied during outages": "BACKEND_UNAVAILABLE",
    "Interrupts raised inside the guard": "interrupts",
    "Approved calls run": "approved calls run",
    "Sessions billed over 99% of their enforced limit": "sessions billed over 99% of their limit",
    "Calls charged their true figure": "calls charged their true figure",
    "Cancelled calls charged an estimate": "cancelled calls charged an estimate",
    "Calls charged an estimate after a death or an interrupt": "calls cut short and charged an estimate",
    "Seconds": "seconds",
}


def one_round(store, operations, faults, seed):
    """On a new store. Gives its counts."""
    folder = Path(tempfile.mkdtemp(prefix=f"harness-{store}-"))
    try:
        report = run(store, folder, operations=operations, faults=faults, seed=seed)
    except Exception:
        print(f"The round with seed {seed} did not end. Its files are in {folder}.", flush=True)
        logging.exception("The round failed.")
        return Counter(violations=1)
    violations = sum(map(len, report.violations.values()))
    print(
        f"{store}, seed {seed}: {report.operations.total():,} operations, {violations} violations", flush=True
    )
    for check, found in report.violations.items():
        print(f"  VIOLATED {len(found)} times: {check}", *found[:3], sep="\n    ")
    if violations:
        print(f"  The witness files and the trail are in {folder}.", flush=True)
    else:
        shutil.rmtree(folder)
    totals = Counter(violations=violations, faults=report.faults.total())
    return totals + report.figures + report.operations + report.faults


def all_rounds(store, options):
    """Several at once, so that one uses the processor while another waits out a fault."""
    began, rounds = time.monotonic(), ceil(options.operations / options.round)
    work = partial(one_round, store, ceil(options.operations / rounds), ceil(options.faults / rounds))
    with ProcessPoolExecutor(min(options.jobs, rounds), FORK) as pool:
        counts = sum(pool.map(work, range(options.seed, options.seed + rounds)), Counter())
    counts["seconds"] = round(time.monotonic() - began)
    print(*(f"{count:>17,}  {name}" for name, count in counts.most_common()), sep="\n", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.harness")
    parser.add_argument("--store", choices=STORES, action="append", help="default: each in turn")
    parser.add_argument("--operations", type=int, default=1_000_000)
    parser.add_argument("--faults", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1, help="of the first round")
    parser.add_argument("--round", type=int, default=50_000, help="operations before a new store is begun")
    parser.add_argument("--jobs", type=int, default=4, help="rounds that run at once")
    options = parser.parse_args()
    os.environ["TEALTIGER_NAMESPACE"] = "harness"
    logging.getLogger("tealtiger").addHandler(logging.NullHandler())
    warm_up(tuple(installed_agent_clerks()))
    stores = options.store or STORES
    if "postgres" in stores:
        with PostgresServer():  # The rounds copy the blank data folder that this makes.
            pass
    results = {store: all_rounds(store, options) for store in stores}
    print(f"\n| | {' | '.join(results)} |\n|---|{'--:|' * len(results)}")
    for title, name in TABLE.items():
        print(f"| {title} | {' | '.join(f'{counts[name]:,}' for counts in results.values())} |")
    return any(counts["violations"] for counts in results.values())


if __name__ == "__main__":
    sys.exit(main())
