"""What a step asks of a card: waits, launches and memory traffic, as the stand-in counts them."""

from dataclasses import replace

import ase.io
import numpy as np
import pytest
import torch
from contract import load, orb_loaders
from samples import ROOT, SMALL_ORB, batch_of, conformers, copper, rattled, slab
from stand_in import CARD
from surfaces import evaluate, structure, xtb

from autobatch.core.start import Goal, Start
from autobatch.optimize import Optimizer
from autobatch.potentials.orb import loader
from autobatch.potentials.orb.message_passing import Products

pytestmark = pytest.mark.filterwarnings("ignore")
ORB = "--weights", SMALL_ORB


@pytest.fixture
def steps_of(card, relax, monkeypatch):
    """The work from each step of a job to the next."""

    def run(images, *options):
        steps, step = [], Optimizer.step

        def counted(*arguments):
            finished = step(*arguments)
            steps.append(card.take_work())
            return finished

        monkeypatch.setattr(Optimizer, "step", counted)
        ase.io.write("in.xyz", images)
        relax("run", "in.xyz", "--max-scaler", 1e6, *options)
        statuses = {atoms.info["relax_status"] for atoms in ase.io.read("in.relaxed.xyz", ":")}
        assert statuses <= {"converged", "unconverged"}
        return steps[1:]

    return run


def assert_three_waits(steps):
    assert len(steps) > 1
    for step in steps:
        assert len(step.waits) <= 3, step.waits


@pytest.mark.parametrize("options", [(), ("--thermo",)], ids=str)
def test_molecules_wait_three_times_in_a_step(options, steps_of):
    assert_three_waits(steps_of(conformers(2), *ORB, *options))


@pytest.mark.parametrize("options", [(), ("--ensure-minimum",)], ids=str)
def test_the_way_off_a_saddle_waits_three_times_in_a_step(options, steps_of):
    flat = ase.io.read(ROOT / "tests/fixtures/faults/symmetric_starts.xyz", 1)
    assert_three_waits(steps_of([flat], *ORB, *options))
    assert np.ptp(ase.io.read("in.relaxed.xyz").positions[:, 2]) > 0.2


@pytest.mark.parametrize("frequencies", [False, True])
def test_saddles_and_descents_add_no_wait_to_the_optimisers_one(frequencies, card):
    hcn = ase.Atoms("CNH", [[0, 0, 0], [1.2, 0, 0], [0.35, 1.1, 0]])
    start = Start(structure(hcn), direction=np.outer([0, 0, 1.0], [1, 0, 0]))
    optimizer, outcomes = Optimizer(device=CARD, frequencies=frequencies), []
    optimizer.admit([replace(start, goal=goal) for goal in (Goal.SADDLE, Goal.DESCENT)], [0, 1])
    surfaces = [xtb(hcn), xtb(hcn)]
    while len(optimizer):
        evaluation = evaluate(optimizer, surfaces)
        card.take_work()
        outcomes += optimizer.step(*evaluation)
        assert len(card.take_work().waits) == 1
    assert [outcome.status for _, outcome in outcomes] == ["converged"] * 2


@pytest.mark.parametrize("options", [(), ("--relax-cell",)], ids=str)
def test_crystals_wait_three_times_in_a_step(options, steps_of):
    images = [copper(), copper(seed=1)] if options else [copper(), slab(), rattled("H2O")]
    assert_three_waits(steps_of(images, *ORB, "--max-steps", 3, *options))


def test_aimnet2_waits_three_times_whatever_the_sizes(steps_of, aimnet2):
    images = [rattled(name) for name in ("H2O", "CH3CH2OH", "C6H6", "isobutane")]
    assert_three_waits(steps_of(images, *aimnet2, "--max-steps", 3))


def test_sevennet_waits_three_times_in_a_step(steps_of):
    assert_three_waits(steps_of(conformers(2), "--model", "7net-0", "--max-steps", 3))


def test_rough_and_precise_structures_share_all_but_the_rounds(card):
    potential, works = load(weights=SMALL_ORB)[0].potential, []
    for rough in (True, False, np.arange(6) < 4):
        batch = batch_of(conformers(6), CARD)
        card.take_work()
        potential(batch, rough)
        works.append(card.take_work())
    rough, precise, mixed = works
    assert len(mixed.waits) == len(rough.waits) == len(precise.waits) == 1
    assert mixed.launches < 1.4 * max(rough.launches, precise.launches) < 900


def test_a_rough_evaluation_at_the_published_size_moves_480_kb_an_edge(card, monkeypatch):
    torch.save(orb_loaders().orb_v3_conservative_architecture(device="cpu").state_dict(), "o.ckpt")
    monkeypatch.setattr(loader, "disagreement", lambda *_: None)
    loaded, _ = load(weights="o.ckpt", precision="float32")
    loaded.graph.network = loaded.build(Products.FLOAT16)
    batch = batch_of(ase.io.read(ROOT / "benchmarks" / "drugs12.xyz", ":3"), CARD)
    card.take_work()
    edges = loaded.potential(batch, rough=True).edges.sum()
    assert card.work.traffic <= 480_000 * edges and card.work.launches <= 850
