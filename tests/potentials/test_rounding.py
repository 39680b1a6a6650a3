"""Rough evaluations on the stand-in card: what is rounded, and which arithmetic a job takes."""

import json
from pathlib import Path

import ase.io
import numpy as np
import pytest
import torch
from ase.constraints import FixAtoms
from contract import SMALL, load, molecules, random_checkpoint
from samples import SMALL_ORB, batch_of, conformers, copper
from stand_in import CARD

from autobatch.core.events import drained
from autobatch.potentials.loading import GraphPotential
from autobatch.potentials.orb import loader

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def nothing_remembered(card, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(loader, "disagreement", lambda *_: None)
    monkeypatch.setattr(loader, "MOLECULES", loader.MOLECULES[:3])


def small(**more):
    return load(**{"weights": SMALL_ORB, "d3": False} | more)


def raising(error):
    def spoil(_):
        raise error

    return spoil


@pytest.mark.parametrize(
    ("name", "products"),
    [("orbmol-v2", "float16"), ("orb-v3-direct-inf-omat", "TF32"), ("stock", "TF32")],
)
def test_geometry_is_never_rounded(name, products, card, tmp_path, monkeypatch):
    values = {"model": name, "weights": tmp_path / "random.ckpt", "d3": False}
    if name == "stock":
        monkeypatch.setattr(loader, "disagreement", lambda *_: "differs")
        values |= {"model": "orb-v3", "weights": SMALL_ORB}
    else:
        random_checkpoint(name, values["weights"], pytest.MonkeyPatch(), SMALL)
    monkeypatch.setattr(loader, "MAX_ERROR_RATIO", 10)
    loaded, _ = load(**values)
    assert (loaded.precision, loaded.products) == ("mixed", (products, "float32"))
    images = [molecules()[0], molecules()[3]]
    batch = batch_of([*images, copper()] if name == "stock" else images, CARD)
    card.take_work()
    precise = loaded.potential(batch)
    assert not card.take_work().rounded
    rough = loaded.potential(batch, rough=True)
    kinds, shapes = zip(*card.take_work().rounded, strict=True)
    # Positions and cells have 3 columns, and an edge's radial and angular functions 128.
    assert set(kinds) == {products} and not {3, 128} & {inner for inner, _ in shapes}
    assert 0 < (rough.forces - precise.forces)[:13].abs().max() < 0.01


def test_a_mixed_batch_gives_each_structure_its_own_precision():
    potential, images = small(d3=True)[0].potential, [*conformers(3), copper(), copper(seed=1)]
    batch, rough = batch_of(images, CARD), np.array([True, False, False, True, False])
    mixed, precise, coarse = (
        batch.by_structure(potential(batch, kind).forces) for kind in (rough, False, True)
    )
    for index, is_rough in enumerate(rough):
        own, other = (coarse, precise) if is_rough else (precise, coarse)
        near, far = (np.abs(mixed[index] - each[index]).max() for each in (own, other))
        assert near < far / 2 if is_rough else near < 2e-5 < far


def test_float16_is_checked_once_unless_asked_again(card):
    first, notices = small()
    assert (first.products, notices) == (("float16", "float32"), [])
    assert 5e-4 < first.rounding.force < 5e-3
    card.spoil = lambda product: product * torch.nan
    card.take_work()
    again, _ = small()
    assert (again.products, again.rounding) == (first.products, first.rounding)
    assert not card.work.rounded
    assert small(reprobe=True)[0].products == ("TF32", "float32")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda product: product.bfloat16().float(), "off by"),
        (lambda product: product * 1e9, "not finite"),
        (raising(RuntimeError("CUBLAS_STATUS_NOT_SUPPORTED")), "NOT_SUPPORTED"),
    ],
)
def test_tf32_takes_over_where_float16_fails(spoil, cause, card):
    card.spoil = spoil
    loaded, (notice,) = small()
    assert loaded.products == ("TF32", "float32") and cause in notice
    assert small()[1] == []


def test_a_full_card_decides_nothing_for_later_jobs(card):
    card.spoil = raising(torch.OutOfMemoryError("CUDA out of memory"))
    loaded, (notice,) = small()
    assert (loaded.precision, loaded.rounding) == ("float32", None) and "memory" in notice
    card.spoil = lambda product: product
    assert small()[0].products == ("float16", "float32")


@pytest.mark.parametrize("asked", [{"precision": "float32"}, {"max_steps": 0}], ids=str)
def test_a_job_without_rough_evaluations_measures_nothing(asked, card):
    assert small(**asked)[0].products is None and not card.work.rounded


@pytest.mark.parametrize("wrong", [lambda *_, **__: 1 / 0, lambda *_, **__: lambda *_: None])
def test_code_that_does_not_compile_is_not_used(wrong, monkeypatch):
    (loaded, _), batch, notices = small(), batch_of(conformers(2), CARD), []
    before = loaded.potential(batch).forces
    monkeypatch.setattr(torch, "compile", wrong)
    drained(loaded.compile_for(1e4), notices.append)
    assert not loaded.compiled and ["uncompiled" in notice.text for notice in notices] == [True]
    assert torch.equal(loaded.potential(batch).forces, before)


def test_a_job_of_a_minute_takes_the_code_that_a_long_one_has_compiled(monkeypatch):
    def compiles(seconds):
        loaded, _ = small()
        drained(loaded.compile_for(seconds), pytest.fail)
        return bool(loaded.compiled)

    restored = []
    monkeypatch.setattr(torch.compiler, "save_cache_artifacts", lambda: (b"kernels", None))
    monkeypatch.setattr(torch.compiler, "load_cache_artifacts", restored.append)
    assert [compiles(seconds) for seconds in (180, 3600, 180, 20)] == [False, True, True, False]
    assert restored == [b"kernels"]


JOB = "--weights", SMALL_ORB, "--no-d3", "--scales-with", "n_atoms", "--max-scaler", 1000


def test_what_overflows_in_the_middle_of_a_job_is_evaluated_precisely(card, relax):
    ase.io.write("in.xyz", conformers(3))
    small()
    card.spoil = lambda product: product * 1e9
    assert relax("run", "in.xyz", *JOB).returncode == 0


def test_a_job_has_few_precise_evaluations_and_writes_their_numbers(relax, monkeypatch):
    images, kinds, evaluate = conformers(20), [], GraphPotential.__call__
    for atoms in images[2::5]:
        atoms.set_constraint(FixAtoms([0, 1]))
    ase.io.write("in.xyz", images)
    small()

    def counting(self, batch, rough=False):
        kinds.extend(np.full(len(batch), rough))
        return evaluate(self, batch, rough)

    monkeypatch.setattr(GraphPotential, "__call__", counting)
    assert relax("run", "in.xyz", *JOB, "-o", "plain.xyz", "--precision", "float32").returncode == 0
    usual = len(kinds)
    kinds.clear()
    assert relax("run", "in.xyz", *JOB, "-o", "out.xyz", "--report", "r.json").returncode == 0
    assert json.loads(Path("r.json").read_text())["products"] == ["float16", "float32"]
    assert kinds.count(False) <= 2 * len(images) and len(kinds) <= 1.1 * usual
    results = ase.io.read("out.xyz", ":")
    exact = small(precision="float64", device="cpu")[0].potential(batch_of(results))
    energies = [atoms.get_potential_energy() for atoms in results]
    forces = [atoms.get_forces(apply_constraint=False) for atoms in results]
    np.testing.assert_allclose(energies, exact.energies, atol=2e-5, rtol=0)
    np.testing.assert_allclose(np.concatenate(forces), exact.forces, atol=3e-5, rtol=0)
