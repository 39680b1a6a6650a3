"""A search's first geometries, and the test that a geometry is the stereoisomer sought."""

import numpy as np
from ase.data import covalent_radii

from autobatch.chem.bonds import squared_distances
from autobatch.core.structures import Floats, Ints
from autobatch.ensemble.search.flexibility import Flexibility
from autobatch.ensemble.search.force_field import ForceField
from autobatch.ensemble.search.landscape import Origin

FEWEST, MOST, FOR_EACH_DEGREE = 4, 100, 8
"""Embeddings, and how many for each degree of freedom."""
TRIAL = 2
"""Embeddings that are tried first, since a molecule that has none takes long to say so."""
CLASH = 1.25
"""Of the sum of covalent radii, for atoms more than two bonds apart."""


class Configuration:
    """Of every centre, double bond and axis, as in a reference geometry."""

    def __init__(self, flexibility: Flexibility, reference: Floats) -> None:
        self._constitution, self._order = flexibility.molecule
        self._signs = self._signs_of(reference)
        self._identity = self._constitution.identity(self._signs)
        near = np.eye(len(reference), dtype=np.int64)
        near[*flexibility.bonds] = near[*flexibility.bonds[::-1]] = 1
        radii = covalent_radii[flexibility.numbers]
        self._closest = (CLASH * (radii + radii[:, None]) * (near @ near == 0)) ** 2

    def is_kept_by(self, positions: Floats) -> bool:
        signs = self._signs_of(positions) * (self._signs != 0)
        same = (signs == self._signs).all()
        return bool(
            same
            or (
                signs[self._signs != 0].all()
                and self._constitution.identity(signs) == self._identity
            )
        )

    def allows(self, positions: Floats) -> bool:
        return (squared_distances(positions) >= self._closest - 1e-6).all() and self.is_kept_by(
            positions
        )

    def _signs_of(self, positions: Floats) -> Ints:
        return self._constitution.sites.signs(positions[self._order])


class Seeds:
    def __init__(
        self, flexibility: Flexibility, field: ForceField, given: Floats | None, seed: int
    ) -> None:
        """There are no `origins` if RDKit finds no geometry and none is `given`."""
        count = int(np.clip(FOR_EACH_DEGREE * flexibility.degrees_of_freedom, FEWEST, MOST))
        self.plain = not field.embedded(TRIAL, seed)
        possible = not self.plain or field.embedded(TRIAL, seed, plain=True)
        embeddings = field.embedded(count, seed, self.plain) if possible else []
        relaxed = sorted(((*field.relaxed(x), x) for x in embeddings), key=lambda each: each[1])
        self.origins: list[Origin] = []
        self.has_other_isomers = False
        if given is None and not relaxed:
            return
        # An embedding has the stated configurations, which a poor force field may lose.
        self.configuration = Configuration(flexibility, relaxed[0][2] if given is None else given)
        if given is not None:
            self.origins.append(Origin(given, field.relaxed(given)[1], False, -1))
        for positions, strain, embedding in relaxed:
            choices = (positions, -positions, embedding, -embedding)
            kept = next(filter(self.configuration.allows, choices), None)
            if kept is not None:
                self.origins.append(Origin(kept, strain, False, -1))
            elif given is None and not any(map(self.configuration.is_kept_by, choices)):
                self.has_other_isomers = True
