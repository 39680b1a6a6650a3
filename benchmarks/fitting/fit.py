"""Fit the corrections of the model Hessian to sampled evaluations, and write their weights.

python -m benchmarks.fitting.fit FOLDER [--epochs N] [--check]
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from autobatch.optimize.coordinates import environments
from autobatch.optimize.coordinates.environments import USUAL_STRETCH, Weights, corrected
from autobatch.optimize.coordinates.internals import Measurement
from autobatch.optimize.coordinates.tables import HARMONICS, Placement
from benchmarks.fitting.secants import Batch, batches

WIDTH, ROUNDS = 16, 2
RATE, WEIGHT_DECAY = 0.006, 0.12
FLOOR = 0.15
"""The loss is the logarithm of the relative error plus this, so that no outlier rules it."""
HELD_OUT = 11
"""One start in so many only checks the fit."""


def first_weights() -> dict[str, Tensor]:
    """They correct nothing."""

    def drawn(*shape: int, scale: float = 0.12) -> Tensor:
        return scale * torch.randn(shape)

    weights = {"features": drawn(environments.FEATURES, WIDTH, scale=0.5)}
    weights |= {name: drawn(ROUNDS, WIDTH, WIDTH, scale=0.1) for name in ("own", "bonded")}
    for name, usual in USUAL_STRETCH.items():
        kinds, outputs = len(usual), 3 if name == "pairs" else 2 + HARMONICS
        for place in ("ends",) if name == "pairs" else ("ends", "middle"):
            weights[f"{name}.{place}"] = drawn(WIDTH, kinds * WIDTH)
        weights[f"{name}.bias"] = drawn(kinds, WIDTH)
        weights[f"{name}.output"] = drawn(WIDTH, outputs, scale=0)
        weights[f"{name}.offset"] = drawn(kinds, outputs, scale=0)
    return weights


def tensors(arrays: Any) -> Any:
    if isinstance(arrays, np.ndarray):
        return torch.from_numpy(arrays)
    return getattr(arrays, "_make", tuple)(map(tensors, arrays))


def force_constants(batch: Batch, weights: Weights) -> tuple[Tensor, Measurement]:
    """(B, Q) As the optimiser computes them, with gradients."""
    fitted = corrected(tensors(batch.primitives), tensors(batch.environments), weights, torch)
    shape, system = batch.positions.shape[:2], batch.system
    rooms = zip(batch.primitives[:3], batch.layout.counts, strict=True)
    places = [Placement(chains.atoms, shape, room) for chains, room in rooms]

    def table(kind: int, column: Tensor) -> Tensor:
        end = column.new_zeros(1, *column.shape[1:])
        return torch.cat([column, end])[places[kind].source].movedim(1, -1)

    prefactors = [table(kind, fitted[kind].prefactor) for kind in range(3)]
    system = replace(
        system,
        prefactor=torch.cat([*prefactors, system.chains.split(system.prefactor)[-1]], dim=1),
        decay=torch.cat([table(kind, fitted[kind].decay).flatten(1) for kind in range(3)], dim=1),
        harmonics=torch.cat([table(kind, fitted[kind].harmonics) for kind in (1, 2)], dim=2),
        contact=table(0, fitted.contact),
    )
    return system.force_constants(measured := system.measure(batch.positions)), measured


def errors(batch: Batch, weights: Weights) -> tuple[Tensor, Tensor]:
    """The strain between the model's step and the right one, relative to the work of the right
    one; and a quantity that has the gradient of the loss.

    Along a mode whose stiffness is wrong by a factor λ, that error is λ + 1/λ − 2.
    """
    constants, measured = force_constants(batch, weights)
    with torch.no_grad():
        wilson = batch.system.wilson(measured)
        factor = wilson.factorised(constants)
        taken = wilson.times(factor.solve(batch.pull))
        reachable = wilson.times(factor.solve(wilson.transposed_times(constants * batch.step)))
        miss = (batch.step - taken).square()
        error = (constants * miss).sum(dim=1) / batch.work
        slope = (miss + 2 * (reachable - taken) * taken) / (batch.work * (error + FLOOR))[:, None]
        uphill = ~(batch.work > 0)
        error[uphill], slope[uphill] = torch.nan, 0
    return error, (constants * slope).sum()


@torch.no_grad()
def report(title: str, samples: list[Batch], weights: Weights) -> None:
    found = defaultdict(list)
    for batch in samples:
        for label, error in zip(batch.labels, errors(batch, weights)[0].tolist(), strict=True):
            found[label].append(error)
    medians = (f"{label} {np.nanmedian(found[label]):.3f}" for label in sorted(found))
    print(f"{title}: {'; '.join(medians)}", flush=True)


def fit(training: list[Batch], weights: dict[str, Tensor], epochs: int) -> None:
    for weight in weights.values():
        weight.requires_grad_()
    adam = torch.optim.AdamW(weights.values(), RATE, weight_decay=WEIGHT_DECAY, foreach=True)
    steps = epochs * len(training)
    schedule = torch.optim.lr_scheduler.OneCycleLR(adam, RATE, steps, pct_start=0.1)
    for index in torch.randperm(steps).tolist():
        adam.zero_grad()
        errors(training[index % len(training)], weights)[1].backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 30.0, foreach=True)
        adam.step()
        schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--check", action="store_true", help="only test the weights in use")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    random, weights = np.random.default_rng(0), first_weights()
    paths = sorted(arguments.folder.glob("*.npz"))
    spared = [p for p in paths if arguments.check or int(p.stem.split("_")[1]) % HELD_OUT == 0]
    held_out = batches(spared, random)
    report("Median errors of the simple model", held_out, weights)
    if not arguments.check:
        training = batches([path for path in paths if path not in spared], random)
        fit(training, weights, arguments.epochs)
        report("Fitted, on its own starts", training[::HELD_OUT], weights)
        arrays = {name: weight.detach().numpy() for name, weight in weights.items()}
        np.savez_compressed(environments.WEIGHTS, **arrays)
    stored = {name: tensors(weight) for name, weight in np.load(environments.WEIGHTS).items()}
    report("Fitted, on the others", held_out, stored)


if __name__ == "__main__":
    main()
