"""Structures and stand-in potentials that several test modules use."""

import weakref
from pathlib import Path

import numpy as np
import torch
from ase.build import bulk, fcc111, molecule
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT

from autobatch.device.batch import Batch, Prediction
from autobatch.device.meter import Meter
from autobatch.device.neighbours import all_pairs
from autobatch.io.atoms import from_atoms
from autobatch.potentials.loading import sum_by

ROOT = Path(__file__).parents[2]
SMALL_ORB = ROOT / "tests" / "fixtures" / "small_orb.ckpt"
CPU = torch.device("cpu")


def rattled(atoms, seed=0, by=0.05):
    atoms = molecule(atoms) if isinstance(atoms, str) else atoms
    atoms.arrays.pop("initial_magmoms", None)
    atoms.rattle(by, seed=seed)
    return atoms


def copper(repeat=1, seed=0):
    return rattled(bulk("Cu", cubic=True).repeat(repeat), seed)


def slab():
    """Its third cell vector is zero, and its atoms lie outside the cell along that axis."""
    atoms = rattled(fcc111("Cu", (2, 2, 3)))
    atoms.info.clear()
    atoms.positions += [7.0, -9.0, -4.0]
    return atoms


def conformers(count, names=("H2O", "NH3", "CH3OH", "CH4", "CH3CH2OH")):
    images = [rattled(names[i % len(names)], seed=i) for i in range(count)]
    for i, atoms in enumerate(images):
        atoms.info["name"] = f"m{i}"
    return images


def structures(images):
    return [from_atoms(index, atoms) for index, atoms in enumerate(images)]


def batch_of(images, device=CPU):
    return Batch.of(structures(images), device)


def springs(batch, rough=False):
    """A batched toy: a spring between every two atoms, at rest at 1.05, 1.75, 2.45 ... Å."""
    pairs = all_pairs(batch)
    vectors = pairs.vectors()
    r = vectors.norm(dim=1)
    stretch = r - (0.35 + 0.7 * ((r - 0.35) / 0.7).round())
    energies = sum_by(batch.owner[pairs.senders], stretch**2 * 0.5, len(batch))
    forces = sum_by(pairs.senders, 2 * (stretch / r)[:, None] * vectors, len(batch.numbers))
    return Prediction(energies, forces, pairs.per_structure)


class Springs(Calculator):
    """The same toy for `--calculator samples:Springs`. Charge and spin shift its energy."""

    implemented_properties = ("energy", "forces")

    def calculate(self, atoms, properties, system_changes):
        super().calculate(atoms, properties, system_changes)
        energies, forces, *_ = springs(batch_of([atoms]))
        offset = 100 * atoms.info["charge"] + 10 * (atoms.info["spin"] - 1)
        self.results = {"energy": float(energies[0]) + offset, "forces": forces.numpy()}


def emt():
    return EMT()


def plain_xtb():
    from tblite.ase import TBLite

    return TBLite(verbosity=0)


class CappedMemory:
    """A device with a capped allocator that caches what it is given back, as torch's does."""

    recovers = True

    def __init__(self, capacity):
        self.size = self.capacity = capacity
        """The capacity falls below the size while another program takes memory."""
        self.blocks = {}
        self.cached = self.peak = 0
        self.used_at_release = []

    def allocate(self, size):
        """A tensor that occupies `size` bytes for as long as something refers to it."""
        if self.used() + size > self.capacity:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes")
        tensor = torch.zeros(1)
        self.blocks[id(tensor)] = size
        weakref.finalize(tensor, self.blocks.pop, id(tensor))
        self.peak, self.cached = max(self.peak, self.used()), max(self.cached, self.used())
        return tensor

    def allocate_outside_torch(self, size):
        if size > self.free():
            raise RuntimeError(f"Failed to allocate {size} bytes on device 'cuda:0'")

    def free(self):
        return self.capacity - self.cached

    def total(self):
        return self.size

    def reserved(self):
        return self.cached

    def used(self):
        return sum(self.blocks.values())

    def take_peak(self):
        peak, self.peak = self.peak, self.used()
        return peak

    def release(self):
        self.used_at_release.append(self.used())
        self.cached = self.used()

    def meter(self):
        return Meter(CPU, self)


def assert_same_results(found, expected, tolerance=1e-6):
    assert [a.info["relax_index"] for a in found] == [a.info["relax_index"] for a in expected]
    for ours, theirs in zip(found, expected, strict=True):
        for key in ("relax_status", "relax_evaluations"):
            assert ours.info[key] == theirs.info[key]
        np.testing.assert_allclose(ours.positions, theirs.positions, atol=tolerance)
        if theirs.calc is not None:
            assert abs(ours.get_potential_energy() - theirs.get_potential_energy()) < tolerance
