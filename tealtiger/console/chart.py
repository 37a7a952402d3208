"""What was spent in each step of time, as bars for an SVG. A step with no spend has no bar."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from tealtiger.audit.totals import MINUTE_MS, Totals
from tealtiger.money import to_dollars
from tealtiger.store.tables import HOUR_MS

HEIGHT = 100
NAMED_AGENTS = 5


class Span(NamedTuple):
    name: str
    step_name: str
    step_ms: int
    steps: int


SPANS = {
    "hour": Span("Last hour", "minute", MINUTE_MS, 60),
    "day": Span("Last 24 hours", "hour", HOUR_MS, 24),
    "week": Span("Last 7 days", "2 hours", 2 * HOUR_MS, 84),
    "month": Span("Last 30 days", "day", 24 * HOUR_MS, 30),
}


@dataclass(frozen=True)
class Bar:
    x: int
    y: float
    height: float
    series: int
    start_ms: int
    dollars: float


@dataclass(frozen=True)
class Chart:
    span: Span
    start_ms: int
    top: float
    """Dollars."""
    series: list[tuple[str | None, float]]
    """Each agent and what it spent. None stands for all the others."""
    bars: list[Bar]
    height: int = HEIGHT


def spend_chart(totals: Totals, now_ms: int, chosen: str | None) -> Chart:
    """By default, over the shortest span that holds all the spend that any span would show."""
    if chosen is not None and chosen not in SPANS:
        raise ValueError(f"A span is one of: {', '.join(SPANS)}.")
    charts = [_chart(totals, now_ms, span) for name, span in SPANS.items() if chosen in (None, name)]
    return max(charts, key=lambda chart: round(sum(spent for _, spent in chart.series), 6))


def _chart(totals: Totals, now_ms: int, span: Span) -> Chart:
    start_ms = (now_ms // span.step_ms - span.steps + 1) * span.step_ms
    steps: list[Counter[str]] = [Counter() for _ in range(span.steps)]
    by_agent: Counter[str] = Counter()
    for time, spend in totals.over_time[min(span.step_ms, HOUR_MS)].items():
        if time >= start_ms:
            steps[min((time - start_ms) // span.step_ms, span.steps - 1)].update(spend)
            by_agent.update(spend)
    # By name, so that an agent keeps its colour when it overtakes another.
    named = sorted(agent for agent, _ in by_agent.most_common(NAMED_AGENTS))

    def amounts(spend: Counter[str]) -> list[float]:
        own = [spend[agent] for agent in named]
        return [to_dollars(max(0, each)) for each in (*own, spend.total() - sum(own))]

    top, bars = _rounded_up(max(0.0001, *(sum(amounts(step)) for step in steps))), []
    for x, step in enumerate(steps):
        y = float(HEIGHT)
        for series, spent in enumerate(amounts(step)):
            if spent:
                height = max(spent / top * HEIGHT, 0.5)
                y -= height
                bars.append(Bar(x, round(y, 2), round(height, 2), series, start_ms + x * span.step_ms, spent))
    legend = list(zip([*named, None], amounts(by_agent), strict=True))
    return Chart(span, start_ms, top, legend if len(by_agent) > len(named) else legend[:-1], bars)


def _rounded_up(amount: float) -> float:
    magnitude = 10.0 ** math.floor(math.log10(amount))
    return next(
        step * magnitude for step in (1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 12) if step * magnitude > amount
    )
