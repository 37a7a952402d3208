"""What a section is given, and what it gives back.

A section is a module whose docstring is its heading and its method. Its `measure(run)` yields figures,
and any notes as plain strings.
"""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple


class Run(NamedTuple):
    data: Path | None
    quick: bool

    def count(self, full, quick=1):
        return quick if self.quick else full


class Target(NamedTuple):
    """Its functions take the ratio of ours to the baseline."""

    text: str
    is_met: Callable[[float], bool]
    show: Callable[[float], str] = lambda ratio: f"{ratio:.3g}x" if ratio < 1000 else f"{ratio:,.0f}x"


def faster_by(times):
    return Target(
        f"{times}x as fast", lambda ratio: ratio * times <= 1, lambda ratio: f"{1 / ratio:.3g}x as fast"
    )


def within(times):
    return Target(f"within {times}x", lambda ratio: ratio <= times)


def at_least(share):
    return Target(f"at least {share:.0%}", lambda ratio: ratio >= share, "{:.0%}".format)


def adds_at_most(share):
    return Target(
        f"at most +{share:.0%}", lambda ratio: ratio <= 1 + share, lambda ratio: f"{ratio - 1:+.1%}"
    )


NO_TARGET = Target("", lambda _: True)


def seconds(value):
    unit, scale = ("s", 1) if value >= 1 else ("ms", 1e3) if value >= 1e-3 else ("µs", 1e6)
    return f"{value * scale:.3g} {unit}" if value * scale < 999 else f"{value * scale:,.0f} {unit}"


class Figure(NamedTuple):
    what: str
    ours: float
    baseline: float
    target: Target = NO_TARGET
    show: Callable[[float], str] = seconds

    def cells(self):
        ratio, target = self.ours / self.baseline, self.target
        result = target.text and ("met" if target.is_met(ratio) else "**MISSED**")
        return (
            self.what,
            self.show(self.ours),
            self.show(self.baseline),
            target.show(ratio),
            target.text,
            result,
        )


def missing(*packages):
    """A note that names the first package that is not installed, if there is one."""
    return next((f"Not measured: what needs `{name}`." for name in packages if not find_spec(name)), None)


def markdown(description, results):
    title, _, method = description.partition("\n\n")
    blocks = [f"### {title.removesuffix('.')}", method]
    if figures := [result.cells() for result in results if isinstance(result, Figure)]:
        rows = [("What", "Ours", "Baseline", "Ratio", "Target", "Result"), ("-", "-:", "-:", "-:", "-", "-")]
        columns = None if any(row[-1] for row in figures) else -2  # The last two are about targets.
        blocks.append("\n".join(f"| {' | '.join(row[:columns])} |" for row in [*rows, *figures]))
    return "\n\n".join([*blocks, *dict.fromkeys(result for result in results if isinstance(result, str))])
