"""How far a job is, how fast it goes, and how long it still needs."""

import time
from collections import Counter

from autobatch.core.events import Progress, Step
from autobatch.core.results import Status
from autobatch.engine.plan import Plan


class Eta:
    """It reckons in evaluations, since nothing finishes during a large batch's first steps."""

    def __init__(self, earlier: Counter[Status], plan: Plan) -> None:
        self.counts, self._earlier, self._plan = earlier.copy(), earlier.total(), plan
        self._start = time.perf_counter()
        self._relaxed = 0
        self._evaluations = 0
        self._evaluations_of_relaxed = 0

    def start(self) -> Progress:
        self._start = time.perf_counter()
        return self.after(Step([], 0, 0))

    def after(self, step: Step) -> Progress:
        self._evaluations += step.evaluated
        for _, outcome in step.finished:
            self.counts[outcome.status] += 1
            self._relaxed += outcome.evaluations > 0
            self._evaluations_of_relaxed += outcome.evaluations
        total = self._earlier + self._plan.structures
        state = self.counts.copy(), total, step.in_flight, self._evaluations
        if not self._evaluations:
            return Progress(*state, None, None)
        # The quick ones finish first, so the typical count stands in for those still in flight.
        stand_ins = step.in_flight + 1
        mean = (self._evaluations_of_relaxed + self._plan.typical_evaluations() * stand_ins) / (
            self._relaxed + stand_ins
        )
        rate = self._evaluations / (time.perf_counter() - self._start)
        under_way = self._evaluations - self._evaluations_of_relaxed
        left = max((total - self.counts.total()) * mean - under_way, step.in_flight)
        return Progress(*state, rate / mean, left / rate)
