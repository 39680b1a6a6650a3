"""A held coordinate that no longer means what it meant at the start is flagged."""

import ase.io
import numpy as np
import pytest
from samples import ROOT

import autobatch
from autobatch.chem.constraints.internal_coordinates import flag_lost_constraints
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.structures import FixedInternal, Structure


def test_a_dihedral_whose_atoms_come_into_line():
    beside_alkyne = ase.io.read(ROOT / "tests/fixtures/faults/torsion_goes_linear.xyz")
    of_ethyl = beside_alkyne.copy()
    of_ethyl.info["freeze"] = "6,1,2,3"
    straight, bent = autobatch.relax([beside_alkyne, of_ethyl], model="gfn2-xtb")
    assert straight.get_angle(1, 2, 3) > 175
    assert straight.info["relax_flags"] == "dihedral_undefined"
    assert (straight.info["relax_status"], bent.info["relax_status"]) == ("failed", "converged")
    assert "relax_flags" not in bent.info


@pytest.mark.parametrize(("edge", "flags"), [(5.0, ()), (3.5, ("nearest_image_changed",))])
def test_a_distance_in_a_cell_that_shrinks_under_it(edge, flags):
    positions = np.array([[0.0, 0, 0], [2, 0, 0]])
    pair = Structure(0, np.array([29, 29]), positions, 6 * np.eye(3), np.ones(3, bool))
    pair.fixed_internals = (FixedInternal((0, 1), 2.0),)
    outcome = Outcome(Status.CONVERGED, positions=positions, cell=edge * np.eye(3))
    flag_lost_constraints([Record(pair, outcome)])
    assert outcome.flags == flags
