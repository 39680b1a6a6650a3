"""Screening many molecules at once finds what each one's own distances show."""

import numpy as np
import pytest
from ase import Atoms
from ase.collections import g2
from samples import copper, rattled, structures

from autobatch.chem.checks.inputs import Screening, screen


def test_the_shortest_distance_is_ases_whatever_the_company():
    images = [atoms for atoms in g2 if len(atoms) > 1]
    spoilt = rattled("H2O")
    spoilt.positions[0, 0] = np.nan
    *found, nan, crystal, atom = screen(structures([*images, spoilt, copper(), Atoms("He")]))
    assert nan == crystal == atom == Screening(0.0, False)
    for atoms, screening in zip(images, found, strict=True):
        shortest = (atoms.get_all_distances() + 9 * np.eye(len(atoms))).min()
        assert screening.shortest == pytest.approx(shortest)


def test_only_a_complete_molecule_plainly_has_its_hydrogens():
    whole = [g2[name] for name in ("CH3CH2OH", "C6H6", "CH3COOH", "H3CNH2", "CH3SH")]
    found = screen(structures([*whole, *(atoms[:-1] for atoms in whole)]))
    assert [each.has_its_hydrogens for each in found[:5]] == [True] * 5
    assert [each.has_its_hydrogens for each in found[5:]] == [False] * 5
