"""Measure each interface beside its baseline, and print the figures as Markdown."""

import argparse
import gc
import inspect
import os
import platform
import sys
import time
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks.figures import Run, markdown

SECTIONS = (
    "tool_calls",
    "stores",
    "contention",
    "turns",
    "chats",
    "growth",
    "trails",
    "startup",
    "payloads",
    "callers",
    "state",
    "features",
    "detection",
)
REPLAY = "agentdojo"
"""It needs a package of that name and takes minutes, so it runs only when it is named."""
PACKAGES = ("ag2", "autogen", "openai", "redis")


def read_arguments():
    known = (*SECTIONS, REPLAY)
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of: {', '.join(known)}")
    parser.add_argument("--data", type=Path, metavar="DIR", help="holds tool_calls.jsonl and pii.jsonl")
    parser.add_argument("--quick", action="store_true", help="only show that it runs: the figures are noise")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.sections if name not in known]:
        parser.error(f"There is no section {unknown[0]!r}. Choose from: {', '.join(known)}.")
    for name in ("tool_calls.jsonl", "pii.jsonl") if arguments.data else ():
        if not (arguments.data / name).is_file():
            parser.error(f"{arguments.data} has no {name}.")
    return arguments


def processor():
    about = Path("/proc/cpuinfo")
    lines = about.read_text().splitlines() if about.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()


def installed(package):
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return f"no {package}"


def main():
    arguments = read_arguments()
    for name in [name for name in os.environ if name.startswith("TEALTIGER_")]:
        del os.environ[name]  # or the benchmarks would write to your own store
    print(
        f"Measured on {os.cpu_count()} cores of {processor()}, at a load of {os.getloadavg()[0]:.1f}, with"
        f" {platform.system()}, Python {platform.python_version()}, {', '.join(map(installed, PACKAGES))}."
    )
    # A full collection scans both sides' objects, takes as long as a long turn, and falls on one by chance.
    gc.set_threshold(*gc.get_threshold()[:2], 2**31 - 1)
    began = time.monotonic()
    for name in arguments.sections or SECTIONS:
        gc.collect()
        section = import_module(f"benchmarks.{name}")
        print(f"Measuring {name}...", file=sys.stderr)
        if name == REPLAY:
            print(f"\n### {inspect.getdoc(section)}\n\n{section.report()}", flush=True)
            continue
        results = list(section.measure(Run(arguments.data, arguments.quick)))
        print(f"\n{markdown(inspect.getdoc(section), results)}", flush=True)
    print(f"\nThe run took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
