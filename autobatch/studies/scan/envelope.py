"""The lowest point that is known at each value of a grid.

In a molecule that is its own mirror image, a dihedral and its negative are one place, which is
relaxed once. The other's points are images of its own.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from autobatch.chem.constraints.internal_coordinates import unit_of
from autobatch.chem.units import KCAL
from autobatch.core.structures import Floats
from autobatch.studies.held_twists import IMPROVEMENT
from autobatch.studies.scan.coordinate import ScannedCoordinate, ScanPoint
from autobatch.studies.scan.options import Grid
from autobatch.studies.scan.symmetry import ScanSymmetry

OVERSHOOT, COARSE = 0.2 * KCAL, 60
"""The top may lie this far above the highest point. A step of more degrees may pass over it."""


class Envelope:
    def __init__(self, coordinate: ScannedCoordinate, grid: Grid) -> None:
        self.coordinate, self.grid, self.symmetry = coordinate, grid, ScanSymmetry(coordinate)
        self.mirror = mirror = self.symmetry.mirror
        self.values: list[float] = (grid.values * unit_of(coordinate.atoms)).tolist()
        """Å or rad."""
        turn, ticks = 360 * 10**6, (grid.values * 10**6).round().astype(np.int64).tolist()
        where = {tick % turn: place for place, tick in enumerate(ticks) if mirror}
        self._opposite = {k: where[-v % turn] for v, k in where.items() if -v % turn in where}
        self.places = [k for k in range(len(self.values)) if self.original(k) == k]
        """The places that are no image of another."""
        self.lowest: dict[int, ScanPoint] = {}
        """The lowest point at each of those."""

    def original(self, place: int) -> int:
        return min(place, self._opposite.get(place, place))

    def at_original(self, place: int, positions: Floats) -> tuple[int, Floats]:
        """Return the place that is relaxed for this one, and the start for it."""
        if (original := self.original(place)) != place and self.mirror:
            positions = self.mirror.image(positions)
        return original, positions

    def at(self, place: int | None) -> ScanPoint | None:
        if place is None or (point := self.lowest.get(self.original(place))) is None:
            return None
        return point if self.original(place) == place else self._mirrored(point)

    def nearest(self, value: float, among: list[int] | None = None) -> int:
        places = range(len(self.values)) if among is None else among
        return min(places, key=lambda k: abs(self.coordinate.between(value, self.values[k])))

    def offer(self, place: int, point: ScanPoint) -> None:
        held = self.lowest.get(place)
        if held is None or self._rank(place, point, 0) < self._rank(place, held, IMPROVEMENT):
            self.lowest[place] = point

    def faults_at(self, place: int, point: ScanPoint) -> int:
        """The input's molecule goes before any that it may turn into, however low. But where the
        scan itself drives a reaction, only the energy counts."""
        return 0 if self.coordinate.drives_reaction(self.values[place]) else point.faults

    def _rank(self, place: int, point: ScanPoint, advantage: float) -> tuple[int, float]:
        """One that has not converged must be clearly the lower."""
        handicap = 0.0 if point.record.outcome.status.is_success else 10 * IMPROVEMENT
        return self.faults_at(place, point), point.energy + handicap - advantage

    def forms(self, place: int, point: ScanPoint) -> list[ScanPoint]:
        """At 0° and 180° a point's mirror image lies at the same place, and may differ from it."""
        if self._opposite.get(place) != place:
            return [point]
        image = self._mirrored(point)
        return [point] if self.coordinate.look_alike(point, image) else [point, image]

    def trails(self, place: int) -> Iterator[tuple[int, list[ScanPoint]]]:
        """Yield each point that is beside a place, with its own place and the two behind it."""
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
        """Interpolate by the cubic through two points with their slopes, or else return −∞."""
        near = self.nearest(value)
        gap = self.coordinate.between(self.values[near], value)
        for one, other in ((self.at(near), self.at(self.grid.beside(near, n))) for n in (-1, 1)):
            if one and other and (width := self.coordinate.between(one.value, other.value)):
                rise, t = other.energy - one.energy, gap / width
                bow = (1 - t) * (width * one.slope - rise) - t * (width * other.slope - rise)
                if -1e-3 <= t <= 1:
                    return one.energy + t * rise + t * (1 - t) * bow
        return -math.inf

    def misses_its_top(self) -> bool:
        """Whether the profile rises clearly above its highest point between two, or might."""
        highest = max(point.energy for point in self.lowest.values())
        step = self.grid.step * unit_of(self.coordinate.atoms)
        between = [value + share * step for value in self.values for share in (0.25, 0.5, 0.75)]
        is_coarse = len(self.coordinate.atoms) > 2 and self.grid.step > COARSE
        return is_coarse or max(map(self.energy_at, between)) > highest + OVERSHOOT

    def _mirrored(self, point: ScanPoint) -> ScanPoint:
        assert self.mirror is not None
        image = self.mirror.image(point.positions)
        return replace(
            point, positions=image, value=-point.value, slope=-point.slope, mirrored=True
        )
