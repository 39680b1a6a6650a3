"""The starts of a search's next round: many are drawn, and the most promising are evaluated."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from autobatch.core.structures import Floats
from autobatch.studies.search.force_field import PULLING_ITERATIONS, ForceField, Restraint
from autobatch.studies.search.forecast import Forecast
from autobatch.studies.search.landscape import AngleSets, Landscape, Origin
from autobatch.studies.search.moves import Move, random_move
from autobatch.studies.search.seeds import Seeds

DRAWN_FOR_EACH, FEWEST_DRAWN = 5, 30
"""Geometries that the force field relaxes, for each start of a round and in all."""
MOST_DRAWS = 6
"""Times that so many are drawn before it is taken that nothing promising is left."""
REPEATS = 4
"""Moves that may end where a start has been, for each that is to be relaxed."""
EMBEDDED = 0.06
"""The share of the drawn geometries that are embedded anew."""
HELD = 0.25
"""How often turned bonds are held, for the sake of minima that the force field lacks."""
PARENT_TEMPERATURES, FRESH_CHILDREN = (0.7, 2.5), 6
"""kcal/mol, each for half of the moves, and the starts after which a basin is drawn half as often
as at first."""
NEW_ANGLE = np.radians(25)
"""A geometry that has no dihedral this far from another's is taken to end where that did."""
DISTANCES = np.radians([40, 70])
"""They part the starts into classes, for the odds of a new minimum."""
HOPELESS = 0.03
"""The odds of a new minimum within the window, under which a start is not evaluated."""
PRIZES = {-0.3: 10.0, 0.0: 3.0, 0.5: 1.0, 1.0: 0.3}
"""For a new minimum below each share of the window."""


class Proposer:
    def __init__(
        self,
        landscape: Landscape,
        field: ForceField,
        seeds: Seeds,
        window: float,
        random: np.random.Generator,
    ) -> None:
        self._landscape, self._flexibility = landscape, landscape.flexibility
        self._field, self._seeds, self._window, self._random = field, seeds, window, random

    def first(self, count: int) -> list[Origin]:
        """The untried seeds that the force field puts lowest, after the input's own geometry."""
        return self._distinct(list(self._unseen(self._seeds.origins)), count)

    def best(self, count: int, from_seeds: bool) -> list[Origin]:
        """Fewer or none, if no more are worth evaluating."""
        landscape = self._landscape
        trials, lowest = landscape.trials, min(basin.energy for basin in landscape.basins)
        forecast = Forecast.fitted(
            np.array([trial.descriptors for trial in trials]),
            np.array([trial.energy for trial in trials]) - lowest,
            np.array([trial.settled for trial in trials]),
            landscape.descriptors.spreads,
        )
        scored = self._promising(list(self._unseen(self._seeds.origins)), forecast)
        chosen: list[Origin] = []
        draws = min(1 + self._flexibility.degrees_of_freedom, MOST_DRAWS)
        for draw in range(0 if from_seeds else 1, draws + 1):
            drawn = self._drawn(max(DRAWN_FOR_EACH * count, FEWEST_DRAWN)) if draw else ()
            scored += self._promising(list(self._unseen(drawn)), forecast)
            scored.sort(key=lambda each: -each[0])
            chosen = self._distinct([origin for _, origin in scored], count)
            if len(chosen) >= (count / 2 if draw < 2 else 1):
                break
        return chosen

    def _drawn(self, count: int) -> Iterator[Origin]:
        basins, random, field = self._landscape.basins, self._random, self._field
        energies = np.array([basin.energy for basin in basins])
        odds = np.exp((energies.min() - energies) / np.array(PARENT_TEMPERATURES)[:, None])
        odds /= 1 + np.array([basin.children for basin in basins]) / FRESH_CHILDREN
        odds = (odds / odds.sum(axis=1, keepdims=True)).mean(axis=0)
        embedded = random.binomial(count, EMBEDDED)
        for positions in field.embedded(embedded, int(random.integers(2**20)), self._seeds.plain):
            yield Origin(*field.relaxed(positions), False, -1)
        left, moved = count - embedded, AngleSets(len(self._flexibility.dihedrals))
        for parent in random.choice(len(basins), REPEATS * count, p=odds).tolist():
            move = random_move(self._flexibility, basins[parent].geometry, random)
            held = random.random() < HELD and bool(move.turned)
            images = self._flexibility.images(move.positions)
            distance = min(self._landscape.seen.distance(images), moved.distance(images))
            if left and (move.pulls or distance > NEW_ANGLE):
                moved.add(images[0])
                yield self._tidied(move, held, parent)
                left -= 1

    def _tidied(self, move: Move, held: bool, parent: int) -> Origin:
        holds = [Restraint(rotor.atoms, move.angle(rotor.atoms)) for rotor in move.turned] * held
        positions = move.positions
        if move.pulls:
            positions, _ = self._field.relaxed(positions, move.pulls + holds, PULLING_ITERATIONS)
        return Origin(*self._field.relaxed(positions, holds), held, parent)

    def _unseen(self, origins: Iterable[Origin]) -> Iterator[Origin]:
        for origin in origins:
            if np.isfinite(origin.positions.sum() + origin.strain):
                distance = self._landscape.seen.distance(self._flexibility.images(origin.positions))
                if distance > NEW_ANGLE and (
                    any(origin is seed for seed in self._seeds.origins[:1])
                    or self._seeds.configuration.allows(origin.positions)
                ):
                    yield origin._replace(distance=distance)

    def _promising(self, origins: list[Origin], forecast: Forecast) -> list[tuple[float, Origin]]:
        """Each with the prize that it can be expected to win."""
        if not origins:
            return []
        describe = self._landscape.descriptors
        means, spreads = forecast(np.array([describe(*origin[:3]) for origin in origins]))
        novelty = self._odds_of_novelty()[_classes(origins)]
        below = {
            share: novelty * _normal((share * self._window - means) / spreads) for share in PRIZES
        }
        prizes = np.sum([PRIZES[share] * below[share] for share in PRIZES], axis=0)
        return [(prizes[k], origins[k]) for k in np.flatnonzero(below[1.0] > HOPELESS)]

    def _odds_of_novelty(self) -> Floats:
        trials = self._landscape.trials[-200:]
        classes, size = _classes([trial.origin for trial in trials]), 2 * (len(DISTANCES) + 1)
        new = np.bincount(classes, [trial.is_new for trial in trials], size)
        return np.asarray(
            (new + 2 * np.tile([0.5, 0.7, 0.9], 2)) / (np.bincount(classes, None, size) + 2)
        )

    def _distinct(self, origins: list[Origin], count: int) -> list[Origin]:
        chosen: list[Origin] = []
        taken = AngleSets(len(self._flexibility.dihedrals))
        for origin in origins:
            images = self._flexibility.images(origin.positions)
            if len(chosen) < count and taken.distance(images) > NEW_ANGLE:
                chosen.append(origin)
                taken.add(images[0])
        return chosen


def _classes(origins: list[Origin]) -> np.ndarray:
    by_distance = np.searchsorted(DISTANCES, [origin.distance for origin in origins])
    return by_distance + (len(DISTANCES) + 1) * np.array([o.held for o in origins], np.int64)


def _normal(scores: Floats) -> Floats:
    """The standard normal distribution's share below each."""
    return np.array([math.erfc(-score / math.sqrt(2)) / 2 for score in scores.tolist()])
