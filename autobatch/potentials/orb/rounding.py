"""The matrix products of a rough evaluation, and how far off its forces are."""

from collections.abc import Callable
from enum import StrEnum

import numpy as np
import torch

from autobatch.core.errors import one_line
from autobatch.core.events import Notice, Stage
from autobatch.core.structures import Structure
from autobatch.device.batch import Batch, Rounding
from autobatch.device.memory import is_out_of_memory, unpin
from autobatch.potentials.terms import Potential

MOLECULES = ("CH3OH", "CH3CH2OH", "H2CO", "CH3CONH2", "C5H5N")
SHAKE = 0.01
"""Å. About the length of a relaxation's last steps."""
MAX_ERROR_RATIO = 2.0
"""The most that float16's error may be, as a multiple of TF32's."""


class Products(StrEnum):
    PLAIN = "float32"
    """Or float64, in a network of that type."""
    TF32 = "TF32"
    FLOAT16 = "float16"
    """It has TF32's digits, twice its speed and half its memory traffic, but a narrow range."""


def check_products(
    build: Callable[[Products], Potential], device: torch.device, float16: bool
) -> Stage[tuple[Products, Rounding]]:
    """Float16 where the code offers it and the checkpoint bears it, and otherwise TF32."""
    usual = measure_rounding(build(Products.TF32), device)
    if not float16:
        return Products.TF32, usual
    try:
        found = measure_rounding(build(Products.FLOAT16), device)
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


def measure_rounding(potential: Potential, device: torch.device) -> Rounding:
    """Medians, since a fine-tuned model may be lost on some of the molecules."""
    from ase.build import molecule

    rng, images = np.random.default_rng(0), map(molecule, MOLECULES * 4)
    batch = Batch.of(
        [Structure(0, a.numbers, rng.normal(a.positions, SHAKE)) for a in images], device
    )
    errors = batch.by_structure(potential(batch, rough=True).forces - potential(batch).forces)
    largest = [np.linalg.norm(each, axis=1).max() for each in errors]
    if not np.isfinite(largest).all():
        raise FloatingPointError("its forces are not finite")
    pairs = zip(errors, errors[len(MOLECULES) :], strict=False)
    smooth = [2 * np.vdot(a, b) / (np.vdot(a, a) + np.vdot(b, b) + 1e-30) for a, b in pairs]
    return Rounding(float(np.median(largest)), float(np.clip(np.median(smooth), 0, 1)))
