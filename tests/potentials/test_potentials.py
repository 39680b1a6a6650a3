"""One contract for every potential: alone equals batched, and the maker's own calculator agrees."""

import inspect
import os
import warnings

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.mixing import SumCalculator
from contract import (
    SMALL,
    assert_contract,
    in_state,
    load,
    molecules,
    orb_loaders,
    random_checkpoint,
    sevennet,
)
from dftd3.ase import DFTD3
from samples import CPU, SMALL_ORB, batch_of, copper, rattled, slab
from tblite.ase import TBLite

from autobatch import RelaxError
from autobatch.core.settings import Settings
from autobatch.potentials.d3 import D3
from autobatch.potentials.entry import OrbModel
from autobatch.potentials.models import ALIASES, MODELS, choose_model
from autobatch.potentials.orb import fast as fast_orb
from autobatch.potentials.orb import loader as orb_loader

pytestmark = pytest.mark.filterwarnings("ignore")

ORB_MODELS = [name for name, model in MODELS.items() if isinstance(model, OrbModel)]


def crystal():
    return in_state(rattled(bulk("Si")))


def test_full_size_orb_v3_with_d3_equals_orb_models(tmp_path, monkeypatch):
    from orb_models.forcefield.inference.calculator import ORBCalculator
    from orb_models.forcefield.inference.d3_model import AlchemiDFTD3, D3SumModel

    path = tmp_path / "full.ckpt"
    network, adapter = random_checkpoint(ALIASES["orb-v3"], path, monkeypatch, {})
    summed = D3SumModel(network, AlchemiDFTD3(s5_smoothing_on=18.0, s5_smoothing_off=22.0))
    loaded, notices = load(model="orb-v3", weights=path)
    assert (loaded.code, notices) == ("fast", [])
    images = [*molecules(), crystal()]
    with torch.compiler.set_stance("force_eager"):
        assert_contract(
            loaded.potential, images, lambda _: ORBCalculator(summed, adapter, device="cpu")
        )


@pytest.mark.parametrize("name", ORB_MODELS)
def test_every_orb_model_equals_its_loader(name, tmp_path, monkeypatch):
    from orb_models.forcefield.inference.calculator import ORBCalculator

    model, path = MODELS[name], tmp_path / "small.ckpt"
    network, adapter = random_checkpoint(name, path, monkeypatch, SMALL)
    loaded, notices = load(model=name, weights=path, d3=False)
    assert (loaded.code, notices) == ("stock" if model.direct else "fast", [])
    # orb-models' own adapter refuses a slab, and its torque removal is singular for a diatomic.
    images = [atoms for atoms in molecules() if len(atoms) > 2 or not model.direct] + [crystal()]
    images += [in_state(slab())] if model.slabs else []

    def calculator_for(atoms):
        is_slab = atoms.pbc.any() and not atoms.pbc.all()
        return None if is_slab else ORBCalculator(network, adapter, device="cpu")

    with torch.compiler.set_stance("force_eager"):
        assert_contract(loaded.potential, images, calculator_for)


def test_the_table_matches_orb_models():
    pretrained = orb_loaders()
    current = {n for n in pretrained.ORB_PRETRAINED_MODELS if "-v3-" in n or n.startswith("orbmol")}
    assert current == {*ORB_MODELS, *ALIASES} - {"orb-v3"}
    for name in current:
        parameters = inspect.signature(pretrained.ORB_PRETRAINED_MODELS[name]).parameters
        assert MODELS[ALIASES.get(name, name)].checkpoint.url == parameters["weights_path"].default


def test_a_slab_equals_the_same_slab_in_vacuum():
    potential = load(model="orb-v3", weights=SMALL_ORB)[0].potential
    padded = slab()
    padded.cell[2], padded.pbc = [0, 0, 40], True
    both = potential(batch_of([slab(), padded]))
    assert float(both.energies[0]) == pytest.approx(float(both.energies[1]), abs=1e-4)
    np.testing.assert_allclose(*both.forces.chunk(2), atol=1e-4)


@pytest.mark.parametrize("name", ["orb-v3", "7net-0"])
def test_atoms_without_edges(name):
    potential = sevennet()[0] if name == "7net-0" else load(weights=SMALL_ORB)[0].potential
    alone = potential(batch_of([Atoms("O")]))
    beside = potential(batch_of([Atoms("O"), rattled("H2O")]))
    assert float(alone.energies) == pytest.approx(float(beside.energies[0]), abs=1e-5)
    assert alone.forces.tolist() == [[0, 0, 0]]


def test_sevennet_with_d3_equals_its_calculator_plus_dftd3():
    ours, theirs = sevennet()
    dispersion = DFTD3(method="PBE", damping="d3bj", params_tweaks={"method": "pbe", "atm": False})
    both = SumCalculator([theirs, dispersion])
    assert_contract(ours, molecules(), lambda _: both, 2e-4)
    assert_contract(ours.base, [crystal(), slab()], lambda _: theirs)


def test_xtb_sees_each_structures_charge_and_spin():
    def calculator_for(atoms):
        state = {"charge": atoms.info["charge"], "multiplicity": atoms.info["spin"]}
        return TBLite(method="GFN2-xTB", accuracy=0.01, verbosity=0, **state)

    assert_contract(load(model="gfn2-xtb")[0].potential, molecules(), calculator_for, 5e-4)


def test_an_ase_calculator():
    potential = load(calculator="samples:emt")[0].potential
    assert_contract(potential, [rattled("CH4"), copper(), slab()], lambda _: EMT(), 1e-10, 1e-10)


def test_a_calculator_is_not_served_from_its_cache_when_only_the_charge_differs():
    images = [in_state(rattled("H2O")), in_state(rattled("H2O"), charge=1, spin=2)]
    neutral, ion = load(calculator="samples:Springs")[0].potential(batch_of(images)).energies
    assert float(ion - neutral) == pytest.approx(110)


def test_d3_equals_the_dftd3_package():
    def reference(_):
        return DFTD3(damping="d3bj", params_tweaks={"method": "pbe", "atm": False})

    assert_contract(D3(CPU), [*molecules(), rattled("C60")], reference, 1e-5, 2e-5)
    # The package sums a crystal out to 32 Å; stopping at 22 Å leaves about 1 meV per atom.
    assert_contract(D3(CPU), [crystal(), rattled("H2O")], reference, 2e-4, 4e-3)


def test_a_crystals_d3_forces_are_the_gradient_of_its_energy():
    atoms, step = rattled(bulk("Si"), by=0.2), 0.01
    displaced = [atoms.copy(), atoms.copy()]
    displaced[0].positions[0, 0] += step
    displaced[1].positions[0, 0] -= step
    energies, forces, *_ = D3(CPU)(batch_of([atoms, *displaced]))
    assert float(forces[0, 0]) == pytest.approx(
        float(energies[2] - energies[1]) / (2 * step), abs=1e-4
    )


def test_d3_is_never_added_twice():
    assert choose_model(Settings()).label == "orb-v3-conservative-inf-omat+d3"
    for name in ("orbmol-v2", "orbmol-v1-direct", "orb-v3-conservative-omol", "gfn2-xtb"):
        assert not choose_model(Settings(model=name)).d3
        with pytest.raises(RelaxError, match="twice"):
            choose_model(Settings(model=name, d3=True))
    assert not choose_model(Settings(calculator="a:b")).d3
    assert choose_model(Settings(calculator="a:b", d3=True)).label == "a:b+d3"


def test_fast_code_that_differs_from_the_stock_code_is_not_used(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(fast_orb, "CUTOFF", 5.5)
    loaded, notices = load(model="orb-v3", weights=SMALL_ORB)
    assert loaded.code == "stock"
    assert len(notices) == 1
    assert "is off by" in notices[0]


def test_the_comparison_is_made_once_per_checkpoint(monkeypatch):
    load(model="orb-v3", weights=SMALL_ORB)
    monkeypatch.setattr(orb_loader, "StockOrb", None)
    assert load(model="orb-v3", weights=SMALL_ORB)[0].code == "fast"


def test_large_totals_keep_their_millielectronvolts(tmp_path):
    tensors = torch.load(SMALL_ORB)
    tensors["heads.energy.reference.linear.weight"][8] -= 70_000.0
    torch.save(tensors, tmp_path / "heavy.ckpt")
    batch = batch_of([rattled("H2O", seed, by=0.01) for seed in (0, 1)])
    gaps = [
        float(load(model="orb-v3", weights=path)[0].potential(batch).energies.diff())
        for path in (SMALL_ORB, tmp_path / "heavy.ckpt")
    ]
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-8)


def test_a_tight_fmax_gets_float64_or_a_refusal():
    assert load(model="orb-v3", weights=SMALL_ORB, fmax=1e-5)[0].precision == "float64"
    for values in ({"model": "7net-0"}, {"precision": "float32"}):
        with pytest.raises(RelaxError, match="too coarse"):
            choose_model(Settings.of({"fmax": 1e-5, **values}))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize("name", ["orb-v3", "7net-0"])
def test_pickled_code_is_never_run(name, tmp_path):
    torch.save({"config": Trap()}, "trap.ckpt")
    with pytest.raises(RelaxError, match="pickled code is never run"):
        load(model=name, weights="trap.ckpt")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("name", ["orbmol-v2", "orb-v3-direct-inf-omat", "7net-0"])
def test_weights_of_another_model_are_refused(name):
    with warnings.catch_warnings(), pytest.raises(RelaxError, match="small_orb"):
        load(model=name, weights=SMALL_ORB)
