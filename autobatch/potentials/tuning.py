"""Which products a card runs in mixed precision, and how far off the rough ones are.

The first job with a checkpoint on a card measures both, and later jobs recall them.
"""

import importlib.metadata
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from autobatch.core.batch import UNMEASURED, Batch, Prediction, Rounding
from autobatch.core.cache import recall, remember
from autobatch.core.errors import one_line
from autobatch.core.events import Notice, Stage, Waiting
from autobatch.core.provenance import file_facts
from autobatch.core.structures import Structure
from autobatch.device.cards import identity
from autobatch.device.memory import is_out_of_memory, unpin
from autobatch.device.meter import Meter
from autobatch.potentials.models import FLOAT32_FMAX, Model
from autobatch.potentials.products import HALF, PLAIN, SPLIT, TF32, Products
from autobatch.potentials.terms import GraphPotential, Network

FOLDER = "products"
KINDS = {kind.name: kind for kind in (PLAIN, TF32, HALF, SPLIT)}
MOLECULES = ("CH3OH", "CH3CH2OH", "H2CO", "CH3CONH2", "C5H5N")
SHAKE = 0.01
"""Å. About the length of a relaxation's last steps."""
ROUGH_BOUND = 2.0
"""The most that a rough product's error may be, as a multiple of TF32's."""
PRECISE_BOUND = FLOAT32_FMAX / 5
"""eV and eV/Å. How closely a product must match float32 to stand in for it."""
CLEARLY_FASTER = 0.95
TIMINGS = 4
"""The best counts: the first is slow, and other work on the card only ever adds time."""
TIMED_EDGES = 100_000
"""Enough to keep the largest cards busy."""
DENSE, EDGES_PER_COPY = "C60", 3000
"""With it, the molecules have about as many edges to an atom as drugs have."""


class Choice(NamedTuple):
    rough: Products = TF32
    precise: Products = PLAIN
    rounding: Rounding = UNMEASURED


@dataclass
class Trials:
    """One network on each kind of product."""

    build: Callable[[Products], Network]
    model: Model
    meter: Meter

    def rounding(self, products: Products) -> Rounding:
        """Medians, since a fine-tuned model may be lost on some of the molecules."""
        errors = self._evaluate(products, self._molecules).forces - self._reference.forces
        by_molecule = self._molecules.by_structure(errors)
        largest = [np.linalg.norm(each, axis=1).max() for each in by_molecule]
        pairs = zip(by_molecule, by_molecule[len(MOLECULES) :], strict=False)
        smooth = [2 * np.vdot(a, b) / (np.vdot(a, a) + np.vdot(b, b) + 1e-30) for a, b in pairs]
        return Rounding(float(np.median(largest)), float(np.clip(np.median(smooth), 0, 1)))

    def largest_error(self, products: Products) -> float:
        return self._evaluate(products, self._molecules).largest_gap(self._reference)

    def seconds(self, products: Products) -> float:
        network, times = self.build(products), []
        for _ in range(TIMINGS):
            start = time.perf_counter()
            self._run(network, self._crowd).forces.cpu()
            times.append(time.perf_counter() - start)
        return min(times)

    def _evaluate(self, products: Products, batch: Batch) -> Prediction:
        return self._run(self.build(products), batch)

    def _run(self, network: Network, batch: Batch) -> Prediction:
        with self.meter.aside(), warnings.catch_warnings(action="ignore"):
            return GraphPotential(network, self.model, self.meter)(batch)

    @cached_property
    def _reference(self) -> Prediction:
        return self._evaluate(PLAIN, self._molecules)

    @cached_property
    def _molecules(self) -> Batch:
        """Each near its minimum, four times over."""
        return Batch.of(_shaken(MOLECULES * 4), self.meter.device)

    @cached_property
    def _crowd(self) -> Batch:
        edges = min(TIMED_EDGES, self.meter.memory.free() // (4 * self.model.edge_bytes))
        copies = max(edges // EDGES_PER_COPY, 1)
        return Batch.of(_shaken((*MOLECULES, DENSE)) * copies, self.meter.device)


def _shaken(names: tuple[str, ...]) -> list[Structure]:
    from ase.build import molecule

    rng, images = np.random.default_rng(0), map(molecule, names)
    return [Structure(0, each.numbers, rng.normal(each.positions, SHAKE)) for each in images]


def choose(trials: Trials, code: str, rivals: bool, afresh: bool) -> Stage[Choice]:
    """With `rivals`, float16 and split products may replace TF32 and float32. It raises only if
    those two fail."""
    key = _key(trials, code)
    if not afresh and (stored := recall(FOLDER, key)):
        return Choice(KINDS[stored[0]], KINDS[stored[1]], Rounding(*stored[2]))
    yield Waiting("Measuring the card's matrix products, once per checkpoint")
    try:
        choice = Choice(rounding=trials.rounding(TF32))
        if not np.isfinite(choice.rounding).all():
            raise FloatingPointError("its forces are not finite")
        _remember(key, choice)  # in case that a rival takes the process down
        if rivals:
            choice = yield from _contest(trials, choice)
    except BaseException:
        remember(FOLDER, key, None)
        raise
    _remember(key, choice)
    return choice


def _contest(trials: Trials, choice: Choice) -> Stage[Choice]:
    bound = ROUGH_BOUND * choice.rounding.force
    if (yield from _wins(trials, HALF, TF32, lambda kind: trials.rounding(kind).force, bound)):
        choice = choice._replace(rough=HALF, rounding=trials.rounding(HALF))
    if (yield from _wins(trials, SPLIT, PLAIN, trials.largest_error, PRECISE_BOUND)):
        choice = choice._replace(precise=SPLIT)
    return choice


def _wins(
    trials: Trials,
    rival: Products,
    usual: Products,
    error_of: Callable[[Products], float],
    bound: float,
) -> Stage[bool]:
    try:
        sound = error_of(rival) <= bound
        return sound and trials.seconds(rival) < CLEARLY_FASTER * trials.seconds(usual)
    except Exception as error:
        if is_out_of_memory(error):  # which says nothing of the rival, and is not to be remembered
            raise
        unpin(error)
        problem = one_line(error)
    yield Notice(
        f"{rival.name} products fail on this card, so it keeps to {usual.name} ({problem})",
        warning=False,
    )
    return False


def _remember(key: object, choice: Choice) -> None:
    remember(FOLDER, key, [choice.rough.name, choice.precise.name, choice.rounding])


def _key(trials: Trials, code: str) -> dict[str, Any]:
    return {
        "format": [*KINDS, *Rounding._fields],
        "device": identity(trials.meter.device),
        "model": trials.model.name,
        **file_facts(weights=trials.model.weights),
        "code": code,
        "tf32": os.environ.get("NVIDIA_TF32_OVERRIDE"),
        "versions": [importlib.metadata.version("relax"), torch.__version__, torch.version.cuda],
    }
