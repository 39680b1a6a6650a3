"""The lowest point that is known at each value of a grid.

In a molecule that is its own mirror image, a dihedral and its negative are one place, which is
relaxed once. The other's points are images of its own.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from autobatch.chem.internal_coordinates import unit_of
from autobatch.chem.units import KCAL
from autobatch.ensemble.scan.coordinate import ScannedCoordinate, ScanPoint
from autobatch.ensemble.scan.options import Grid
from autobatch.ensemble.scan.symmetry import Operation

IMPROVEMENT = 0.01 * KCAL
"""The least by which a point must be lower to take another's place."""


class Envelope:
    def __init__(self, coordinate: ScannedCoordinate, grid: Grid, mirror: Operation | None) -> None:
        self.coordinate, self.grid, self.mirror = coordinate, grid, mirror
        self.values: list[float] = (grid.values * unit_of(coordinate.atoms)).tolist()
        """Å or rad."""
        turn, ticks = 360 * 10**6, (grid.values * 10**6).round().astype(np.int64).tolist()
        where = {tick % turn: place for place, tick in enumerate(ticks) if mirror}
        self._opposite = {k: where[-v % turn] for v, k in where.items() if -v % turn in where}
        self.places = [k for k in range(len(self.values)) if self.original(k) == k]
        """Those that are no image of another."""
        self.lowest: dict[int, ScanPoint] = {}
        """At those."""

    def original(self, place: int) -> int:
        return min(place, self._opposite.get(place, place))

    def at(self, place: int | None) -> ScanPoint | None:
        if place is None or (point := self.lowest.get(self.original(place))) is None:
            return None
        return point if self.original(place) == place else self._mirrored(point)

    def nearest(self, value: float, among: list[int] | None = None) -> int:
        places = range(len(self.values)) if among is None else among
        return min(places, key=lambda k: abs(self.coordinate.between(value, self.values[k])))

    def offer(self, place: int, point: ScanPoint) -> None:
        """The input's molecule goes before any that it may turn into, however low."""
        if (held := self.lowest.get(place)) is None or _rank(point, 0) < _rank(held, IMPROVEMENT):
            self.lowest[place] = point

    def forms(self, place: int, point: ScanPoint) -> list[ScanPoint]:
        """At 0° and 180° a point's mirror image lies at the same place, and may differ from it."""
        if self._opposite.get(place) != place:
            return [point]
        image = self._mirrored(point)
        return [point] if self.coordinate.look_alike(point, image) else [point, image]

    def trails(self, place: int) -> Iterator[tuple[int, list[ScanPoint]]]:
        """Each point that is beside a place, with its own place and the two behind it."""
        sides = {self.grid.beside(place, way): way for way in (-1, 1)}
        for beside, way in sides.items():
            if beside is None or beside == place or (source := self.at(beside)) is None:
                continue
            if source.mirrored and self._opposite.get(place) == place:
                continue  # it repeats the other side
            second, third = (self.at(self.grid.beside(beside, way * n)) for n in (1, 2))
            trail = [point for point in (second, second and third) if point]
            yield from ((beside, [form, *trail]) for form in self.forms(beside, source))

    def energy_at(self, value: float) -> float:
        """By the cubic through two points with their slopes; −∞ where there are no two."""
        near = self.nearest(value)
        gap = self.coordinate.between(self.values[near], value)
        for one, other in ((self.at(near), self.at(self.grid.beside(near, n))) for n in (-1, 1)):
            if one and other and (width := self.coordinate.between(one.value, other.value)):
                rise, t = other.energy - one.energy, gap / width
                bow = (1 - t) * (width * one.slope - rise) - t * (width * other.slope - rise)
                if -1e-3 <= t <= 1:
                    return one.energy + t * rise + t * (1 - t) * bow
        return -math.inf

    def _mirrored(self, point: ScanPoint) -> ScanPoint:
        assert self.mirror is not None
        image = self.mirror.image(point.positions)
        return replace(
            point, positions=image, value=-point.value, slope=-point.slope, mirrored=True
        )


def _rank(point: ScanPoint, advantage: float) -> tuple[int, float]:
    """One that has not converged must be clearly the lower."""
    handicap = 0.0 if point.record.outcome.status.is_success else 10 * IMPROVEMENT
    return point.faults, point.energy + handicap - advantage
