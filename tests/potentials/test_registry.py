"""A new model is one entry and one loader."""

import pickle
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase.calculators.mixing import SumCalculator
from ase.calculators.morse import MorsePotential
from contract import assert_contract, load, molecules
from dftd3.ase import DFTD3
from samples import conformers

from autobatch import RelaxError
from autobatch.core.settings import Precision
from autobatch.device.batch import Prediction
from autobatch.potentials.entry import Damping, Model
from autobatch.potentials.loading import GraphPotential, Loaded, sum_by
from autobatch.potentials.models import MODELS


def morse(edges):
    batch, vectors = edges.batch, edges.vectors()
    lengths = vectors.norm(dim=1)
    decay = (2 * (1 - lengths)).exp()
    energies = sum_by(batch.owner[edges.senders], decay * (decay - 2) / 2, len(batch))
    pulls = (4 * decay * (1 - decay) / lengths)[:, None] * vectors
    return Prediction(energies, sum_by(edges.senders, pulls, len(batch.numbers)))


def load_morse(model, settings, meter):
    return Loaded(GraphPotential(morse, model, meter), "morse", Precision.FLOAT64, model.edge_bytes)


MORSE = Model(
    name="morse",
    theory="Morse pairs",
    loader=f"{__name__}:load_morse",
    libraries=(),
    checkpoint=None,
    elements=frozenset(range(1, 10)),
    sees_charge=False,
    molecular=False,
    damping=Damping(s6=1.0, s8=1.9889, a1=0.3981, a2=4.4211),  # B3LYP's
    d3=True,
    batched=True,
    edge_bytes=500,
    precisions=(Precision.FLOAT64,),
)


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setitem(MODELS, MORSE.name, MORSE)


def reference(_=None):
    pairs = MorsePotential(rho0=2.0, rcut1=6.0, rcut2=7.0)
    dispersion = DFTD3(damping="d3bj", params_tweaks={"method": "b3lyp", "atm": False})
    return SumCalculator([pairs, dispersion])


def test_a_new_model_meets_the_contract_with_its_own_d3(registered):
    assert_contract(load(model="morse")[0].potential, molecules(), reference)


def test_a_new_model_is_listed_and_runs_a_job(registered, relax):
    assert "Morse pairs" in relax("models").stdout
    ase.io.write("in.xyz", conformers(3, names=("H2O", "NH3")))
    done = relax("run", "in.xyz", "-o", "out.xyz", "--model", "morse")
    assert done.returncode == 0, done.stderr
    for atoms in ase.io.read("out.xyz", ":"):
        assert atoms.info["relax_model"] == "morse+d3"
        energy, atoms.calc = atoms.get_potential_energy(), reference()
        assert atoms.get_potential_energy() == pytest.approx(energy, abs=1e-4)
        assert np.linalg.norm(atoms.get_forces(), axis=1).max() < 0.0101


@pytest.mark.parametrize(
    "gap", [{"edge_bytes": 0}, {"precisions": ()}, {"loader": ""}, {"damping": None}], ids=str
)
def test_an_incomplete_entry_names_what_it_lacks(gap):
    with pytest.raises(RelaxError, match=f"entry for morse needs (a )?{next(iter(gap))}"):
        replace(MORSE, **gap)


def test_entries_survive_the_way_to_a_worker():
    assert pickle.loads(pickle.dumps(MODELS)) == MODELS
