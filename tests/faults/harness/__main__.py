"""The long run: python -m tests.faults.harness"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.faults.harness.injector import STORES
from tests.faults.harness.run import run


def show(title, counts):
    print(f"  {title}")
    for name, count in counts.most_common():
        print(f"  {count:>15,}  {name}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.harness")
    parser.add_argument("--store", choices=STORES, help="default: each in turn")
    parser.add_argument("--operations", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = vars(parser.parse_args())
    chosen = options.pop("store")
    os.environ["TEALTIGER_NAMESPACE"] = "harness"
    failed = False
    for store in [chosen] if chosen else STORES:
        folder = Path(tempfile.mkdtemp(prefix=f"harness-{store}-"))
        report = run(store, folder, **options)
        counts = f"{report.operations.total():,} operations, {report.faults.total()} faults"
        violations = sum(map(len, report.violations.values()))
        print(f"{store}: {counts}, {violations} violations, {report.seconds:.0f} s")
        show("Operations", report.operations)
        show("Faults", report.faults)
        show("Findings", report.figures)
        for check, found in report.violations.items():
            print(f"  VIOLATED {len(found)} times: {check}", *found[:3], sep="\n    ")
        if violations:
            failed = True
            print(f"  The witness files and the trail are in {folder}.")
        else:
            shutil.rmtree(folder)
    return failed


if __name__ == "__main__":
    sys.exit(main())
