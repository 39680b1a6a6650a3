"""Which code and precision an ORB model runs in: our fast code only where it has proved equal."""

import importlib.metadata
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from autobatch.core.cache import entry_path, new_entry, recall, remember
from autobatch.core.errors import ModelError, one_line
from autobatch.core.events import Event, Notice, Stage, Waiting
from autobatch.core.provenance import remembered_digest
from autobatch.core.settings import Precision, Settings
from autobatch.core.structures import Structure
from autobatch.device.batch import Batch, Rounding
from autobatch.device.cards import CPU, has_tf32, seen_by_torch
from autobatch.device.memory import is_out_of_memory, unpin
from autobatch.device.meter import Meter
from autobatch.device.neighbours import find_edges
from autobatch.potentials.entry import OrbModel
from autobatch.potentials.loading import GraphPotential, Loaded, Network, Potential, trial_batch
from autobatch.potentials.models import FLOAT32_FMAX, ORB_EDGE_BYTES
from autobatch.potentials.orb.checkpoint import OrbCheckpoint
from autobatch.potentials.orb.fast import FastOrb
from autobatch.potentials.orb.message_passing import Products
from autobatch.potentials.orb.stock import StockOrb

MAX_DISAGREEMENT = 2e-4
"""eV and eV/Å. The fast code must match its maker's so closely on a new checkpoint."""
COMPILE_ABOVE, LOAD_COMPILED_ABOVE = 900.0, 150.0
"""Seconds of precise evaluations that repay compiling, and loading what was compiled earlier."""

MOLECULES = ("CH3OH", "CH3CH2OH", "H2CO", "CH3CONH2", "C5H5N")
SHAKE = 0.01
"""Å. About the length of a relaxation's last steps."""
MAX_ERROR_RATIO = 2.0
"""The most that float16's error may be, as a multiple of TF32's."""


def load(model: OrbModel, settings: Settings, meter: Meter) -> Stage[Loaded]:
    checkpoint, device = OrbCheckpoint.read(model), meter.device
    precision = _precision(settings, device)
    dtype = torch.float64 if precision is Precision.FLOAT64 else torch.float32
    build: Callable[..., Network]
    if not model.direct and (yield from _fast_code_agrees(model, checkpoint)):
        code, build = "fast", partial(FastOrb, checkpoint.on(device), device, dtype)
    else:
        stock = StockOrb(model, checkpoint, device, dtype)
        code, build = "stock", lambda _: stock
    graph = GraphPotential(build(Products.PLAIN), model, meter)
    edge_bytes = ORB_EDGE_BYTES[code] * dtype.itemsize // 4
    loaded = LoadedOrb(graph, code, precision, edge_bytes, graph=graph, build=build)
    if precision is Precision.MIXED:
        yield from loaded.allow_rough(afresh=bool(settings.reprobe))
    return loaded


def _precision(settings: Settings, device: torch.device) -> Precision:
    if settings.precision in (Precision.FLOAT32, Precision.FLOAT64):
        return settings.precision
    if settings.fmax < FLOAT32_FMAX:
        return Precision.FLOAT64
    return Precision.MIXED if has_tf32(device) and settings.max_steps != 0 else Precision.FLOAT32


def _fast_code_agrees(model: OrbModel, checkpoint: OrbCheckpoint) -> Stage[bool]:
    versions = map(importlib.metadata.version, ("relax", "orb-models"))
    key = [remembered_digest(checkpoint.path), *versions]
    if recall("compared", key):
        return True
    yield Waiting("Comparing the fast ORB code with orb-models' own, once per checkpoint")
    if problem := disagreement(model, trial_batch(CPU)):
        yield Notice(f"the fast ORB code {problem}; using orb-models' own, which is slower")
        return False
    remember("compared", key, True)
    return True


def disagreement(model: OrbModel, batch: Batch) -> str | None:
    """Compare both in float64, so that rounding neither hides a difference nor passes for one."""
    checkpoint, edges = OrbCheckpoint.read(model), find_edges(batch, model.cutoff, model.nearest)
    stock = StockOrb(model, checkpoint, CPU, torch.float64)(edges)
    if not stock.forces.isfinite().all():
        raise ModelError(f"{checkpoint.path} gives forces that are not finite; it is damaged")
    try:
        fast = FastOrb(checkpoint, CPU, torch.float64)(edges)
    except (KeyError, RuntimeError) as error:
        return f"cannot run this checkpoint ({one_line(error)})"
    gap = fast.largest_gap(stock)
    return None if gap < MAX_DISAGREEMENT else f"is off by {gap:.1g} on this checkpoint"


@dataclass(kw_only=True)
class LoadedOrb(Loaded):
    graph: GraphPotential
    build: Callable[..., Network]
    """The network with these rough products. The fast code also takes `compiled`."""
    rough: Products = Products.PLAIN

    def allow_rough(self, afresh: bool) -> Stage[None]:
        """The first job with a checkpoint on a card checks the products, and later ones recall."""
        meter, key = self.graph.meter, self._key()
        if afresh or not (found := recall("rounding", key)):
            yield Waiting("Checking the card's rough arithmetic, once per checkpoint")
            try:
                with meter.aside(), warnings.catch_warnings(action="ignore"):
                    found = yield from self._check_products()
            except (RuntimeError, FloatingPointError) as error:
                unpin(error)
                yield Notice(f"this job runs in float32, and so slower ({one_line(error)})")
                self.precision = Precision.FLOAT32
                return
            remember("rounding", key, found)
        self.rough, self.rounding = Products(found[0]), Rounding(*found[1])
        self.products = self.rough.value, Products.PLAIN.value
        self.graph.network = self.build(self.rough)
        meter.memory.release()

    def compile_for(self, seconds: float) -> Iterator[Event]:
        kept = entry_path("compiled", [self._key(), self.precision, self.rough], ".bin")
        least = LOAD_COMPILED_ABOVE if os.access(kept, os.R_OK) else COMPILE_ABOVE
        if self.code != "fast" or self.compiled is not None or seconds <= least:
            return
        yield Waiting("Compiling ORB, which a job of this length repays")
        try:
            with warnings.catch_warnings(action="ignore"):
                self.graph.network, self.compiled = self._compiled(kept), True
        except Exception as error:
            unpin(error)
            self.compiled = False
            yield Notice(f"ORB runs uncompiled, and so slower ({one_line(error)})")

    def _check_products(self) -> Stage[tuple[Products, Rounding]]:
        """Float16 where the code offers it and the checkpoint bears it, and otherwise TF32."""
        usual = measure_rounding(self._on(Products.TF32), self.graph.meter.device)
        if self.code != "fast":
            return Products.TF32, usual
        try:
            found = measure_rounding(self._on(Products.FLOAT16), self.graph.meter.device)
            if found.force <= MAX_ERROR_RATIO * usual.force:
                return Products.FLOAT16, found
            problem = f"its forces are off by {found.force:.1g} eV/Å"
        except (RuntimeError, FloatingPointError) as error:
            if is_out_of_memory(error):  # which says nothing of float16
                raise
            unpin(error)
            problem = one_line(error)
        yield Notice(f"rough evaluations use TF32, as float16 fails ({problem})", warning=False)
        return Products.TF32, usual

    def _compiled(self, kept: Path) -> Network:
        with suppress(Exception):  # there is none yet, or it is damaged and will be replaced
            torch.compiler.load_cache_artifacts(kept.read_bytes())
        compiled = self._on(self.rough, compiled=True)
        batch = Batch.join([trial_batch(self.graph.meter.device)] * 7)
        exact = self.graph(batch)
        for rough in (False, True) if self.rounding else (False,):
            gap, usual = (each(batch, rough).largest_gap(exact) for each in (compiled, self.graph))
            if not gap <= 4 * usual + 1e-4 * (1 + exact.forces.abs().max()):
                raise FloatingPointError(f"compiled, it is off by {gap:.1g} eV or eV/Å")
        if artifacts := torch.compiler.save_cache_artifacts():
            with suppress(OSError), new_entry(kept) as partial_file:
                partial_file.write_bytes(artifacts[0])
        return compiled.network

    def _on(self, rough: Products, **options: bool) -> GraphPotential:
        return replace(self.graph, network=self.build(rough, **options))

    def _key(self) -> list[Any]:
        weights, device = self.graph.model.weights, self.graph.meter.device
        assert weights
        versions = [importlib.metadata.version("relax"), torch.__version__, torch.version.cuda]
        override = os.environ.get("NVIDIA_TF32_OVERRIDE")
        card = None if device == CPU else seen_by_torch().cards[device.index].name
        return [card, remembered_digest(weights), self.code, override, *versions]


def measure_rounding(potential: Potential, device: torch.device) -> Rounding:
    """Medians, since a fine-tuned model may be lost on some of the molecules."""
    from ase.build import molecule

    rng, images = np.random.default_rng(0), map(molecule, MOLECULES * 4)
    shaken = [Structure(0, atoms.numbers, rng.normal(atoms.positions, SHAKE)) for atoms in images]
    batch = Batch.of(shaken, device)
    errors = batch.by_structure(potential(batch, rough=True).forces - potential(batch).forces)
    largest = [np.linalg.norm(each, axis=1).max() for each in errors]
    if not np.isfinite(largest).all():
        raise FloatingPointError("its forces are not finite")
    pairs = zip(errors, errors[len(MOLECULES) :], strict=False)
    smooth = [2 * np.vdot(a, b) / (np.vdot(a, a) + np.vdot(b, b) + 1e-30) for a, b in pairs]
    return Rounding(float(np.median(largest)), float(np.clip(np.median(smooth), 0, 1)))
