"""Which code and precision an ORB model runs in: our fast code only where it has proved equal."""

import importlib.metadata
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch

from autobatch.core.batch import Batch
from autobatch.core.cache import recall, remember
from autobatch.core.errors import ModelError, one_line
from autobatch.core.events import Event, Notice, Stage, Waiting
from autobatch.core.provenance import remembered_digest
from autobatch.core.settings import Precision, Settings
from autobatch.device.cards import CPU, has_tf32
from autobatch.device.memory import unpin
from autobatch.device.meter import Meter
from autobatch.device.neighbours import find_edges
from autobatch.potentials.loading import Loaded, trial_batch
from autobatch.potentials.models import AGREEMENT, FLOAT32_FMAX, ORB_EDGE_BYTES, Model, OrbModel
from autobatch.potentials.orb.checkpoint import OrbCheckpoint
from autobatch.potentials.orb.fast import FastOrb
from autobatch.potentials.orb.stock import StockOrb
from autobatch.potentials.products import PLAIN
from autobatch.potentials.terms import GraphPotential, Network
from autobatch.potentials.tuning import Choice, Trials, choose


def load(model: OrbModel, settings: Settings, meter: Meter) -> Stage[Loaded]:
    checkpoint, device = OrbCheckpoint.read(model), meter.device
    dtype = torch.float64 if _precision(settings, device) is Precision.FLOAT64 else torch.float32
    if model.fast_code and (yield from _fast_code_agrees(model, checkpoint)):
        fast = partial(FastOrb, checkpoint.on(device), device, dtype)
        return (yield from LoadedOrb.of(fast, "fast", model, settings, meter))
    stock = StockOrb(model, checkpoint, device, dtype)
    return (yield from LoadedOrb.of(stock.on_products, "stock", model, settings, meter))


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
    """In float64, so that rounding can neither hide a difference nor pass for one."""
    checkpoint, edges = OrbCheckpoint.read(model), find_edges(batch, model.cutoff, model.nearest)
    with torch.enable_grad():
        stock = StockOrb(model, checkpoint, CPU, torch.float64)(edges)
        if not stock.forces.isfinite().all():
            raise ModelError(f"{checkpoint.path} gives forces that are not finite; it is damaged")
        try:
            fast = FastOrb(checkpoint, CPU, torch.float64)(edges)
        except (KeyError, RuntimeError) as error:
            return f"cannot run this checkpoint ({one_line(error)})"
    gap = fast.largest_gap(stock)
    return None if gap < AGREEMENT else f"is off by {gap:.1g} on this checkpoint"


@dataclass(kw_only=True)
class LoadedOrb(Loaded):
    graph: GraphPotential
    build: Callable[..., Network]
    """The network on a kind of product. The fast code also takes `compiled`."""
    reprobe: bool

    @classmethod
    def of(
        cls,
        build: Callable[..., Network],
        code: str,
        model: Model,
        settings: Settings,
        meter: Meter,
    ) -> Stage[Self]:
        precision = _precision(settings, meter.device)
        graph = GraphPotential(build(PLAIN), model, meter)
        edge_bytes = ORB_EDGE_BYTES[code] * (2 if precision is Precision.FLOAT64 else 1)
        loaded = cls(
            graph,
            code,
            precision,
            edge_bytes,
            graph=graph,
            build=build,
            reprobe=bool(settings.reprobe),
        )
        if precision is Precision.MIXED:
            choice = yield from loaded._chosen_or_usual()
            loaded._adopt(choice, build(choice.precise), build(choice.rough))
            meter.memory.release()
        return loaded

    def compile(self, device: torch.device) -> Iterator[Event]:
        """Keep the compiled code only if it gives the same forces. It may favour other products,
        since their conversions then cost next to nothing."""
        if self.code != "fast":
            return
        yield Waiting("Compiling ORB, which a job of this length repays")
        build, mixed = partial(self.build, compiled=True), self.precision is Precision.MIXED
        try:
            choice = (yield from self._chosen(build, "compiled")) if mixed else Choice(rough=PLAIN)
            graph = replace(
                self.graph, network=build(choice.precise), rough_network=build(choice.rough)
            )
            batch = Batch.join([trial_batch(device)] * 7)
            with warnings.catch_warnings(action="ignore"):
                graph(batch, rough=True)
                forces = graph(batch).forces
            torch.testing.assert_close(forces, self.graph(batch).forces, atol=1e-4, rtol=1e-4)
        except Exception as error:
            unpin(error)
            yield Notice(f"ORB runs uncompiled, and so slower ({one_line(error)})")
        else:
            self.compiled = True
            self._adopt(choice, graph.network, graph.rough_network)

    def _chosen_or_usual(self) -> Stage[Choice]:
        try:
            return (yield from self._chosen(self.build, self.code))
        except Exception as error:
            unpin(error)
            problem = one_line(error)
        yield Notice(
            f"the card's matrix products could not be measured, so this job is slower ({problem})"
        )
        return Choice()

    def _chosen(self, build: Callable[..., Network], code: str) -> Stage[Choice]:
        trials = Trials(build, self.graph.model, self.graph.meter)
        return choose(trials, code, rivals=self.code == "fast", afresh=self.reprobe)

    def _adopt(self, choice: Choice, precise: Network, rough: Network | None) -> None:
        self.graph.network, self.graph.rough_network = precise, rough
        if self.precision is Precision.MIXED:
            self.products, self.rounding = (choice.rough.name, choice.precise.name), choice.rounding
