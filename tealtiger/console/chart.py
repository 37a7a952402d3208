"""Spend over time, from a sample of the trail, as coordinates for an SVG."""

import math
from dataclasses import dataclass

from tealtiger.actions import Row
from tealtiger.audit.search import sample
from tealtiger.money import to_dollars
from tealtiger.operations.controls import Controls
from tealtiger.operations.reports import BudgetState

WIDTH, HEIGHT = 600, 150
MAX_LINES = 6
_WINDOWS, _WINDOW_SIZE = 60, 50
_FARTHEST_BUDGET = 3
"""A budget more than this many times the highest spend is not drawn, as it would flatten the lines."""


@dataclass(frozen=True)
class Line:
    budget: BudgetState
    points: str
    budget_y: float | None


@dataclass(frozen=True)
class Chart:
    lines: list[Line]
    top: float
    """Dollars."""
    start_ms: int
    end_ms: int
    width: int = WIDTH
    height: int = HEIGHT

    def x(self, time_ms: int) -> int:
        return round((1 - (self.end_ms - time_ms) / max(self.end_ms - self.start_ms, 1)) * self.width)

    def y(self, dollars: float) -> float:
        return round((1 - dollars / self.top) * self.height, 1)

    def draw(self, budget: BudgetState, history: list[tuple[int, float]]) -> None:
        columns = {self.x(time): self.y(spend) for time, spend in history}
        limit = budget.budget_limit
        budget_y = self.y(limit) if limit is not None and limit <= self.top else None
        self.lines.append(Line(budget, " ".join(f"{x},{y}" for x, y in columns.items()), budget_y))


def spend_chart(controls: Controls) -> Chart | None:
    """A line for each of the agents that have spent the most. None while nothing is spent."""
    spenders = [status.budget for status in controls.agents() if status.budget.current_spend > 0]
    budgets = sorted(spenders, key=lambda budget: -budget.current_spend)[:MAX_LINES]
    if not budgets:
        return None
    histories = _histories(controls, budgets)
    times, spends = zip(*(point for history in histories.values() for point in history), strict=True)
    limits = [budget.budget_limit for budget in budgets if budget.budget_limit]
    near_limits = [limit for limit in limits if limit <= max(spends) * _FARTHEST_BUDGET]
    chart = Chart([], _rounded_up(max([*spends, *near_limits])), min(times), max(times))
    # By name, so that a line keeps its colour when it overtakes another.
    for budget in sorted(budgets, key=lambda budget: budget.agent_id):
        chart.draw(budget, histories[budget.agent_id])
    return chart


def _histories(controls: Controls, budgets: list[BudgetState]) -> dict[str, list[tuple[int, float]]]:
    histories: dict[str, list[tuple[int, float]]] = {budget.agent_id: [] for budget in budgets}
    for row in sample(controls.store.backend, _WINDOWS, _WINDOW_SIZE):
        if row.actor.agent in histories and _tells_spend(row):
            histories[row.actor.agent].append((row.timestamp_ms, to_dollars(row.cumulative_cost)))
    now = controls.store.now()
    for budget in budgets:
        history = histories[budget.agent_id]
        history.sort(key=lambda point: point[0])
        history.append((now, budget.current_spend))
    return histories


def _tells_spend(row: Row) -> bool:
    """Judged and charged actions carry the agent's total. Events say 0, which is true only of a reset."""
    return bool(row.evaluation_us or row.cost) or row.codes == ("BUDGET_RESET",)


def _rounded_up(amount: float) -> float:
    magnitude = 10.0 ** math.floor(math.log10(amount))
    return next(
        step * magnitude for step in (1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 12) if step * magnitude > amount
    )
