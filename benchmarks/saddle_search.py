"""Saddles from guesses on GFN2-xTB, checked against full Hessians and small-step reaction paths.

python -m benchmarks.saddle_search GUESSES.xyz
"""

import argparse
from collections.abc import Sequence

import ase.io
import numpy as np
from ase import Atoms
from ase.vibrations import VibrationsData
from scipy.linalg import null_space
from scipy.optimize import brentq
from scipy.special import exprel

from autobatch.chem.graph.bonds import find_bonds
from autobatch.core.result_keys import LOWEST_FREQUENCY, MODE, SEARCH_EVALUATIONS
from autobatch.core.results import NOISE, Outcome, Status
from autobatch.core.start import Goal, Start
from autobatch.core.structures import Floats
from autobatch.io.atoms import from_atoms
from autobatch.optimize import Optimizer
from benchmarks.peer_optimisers import FMAX
from benchmarks.saddles import finished, surface_of

DIFFERENCE = 0.003
"""Å."""
ARC, MAX_PATH_STEPS = 0.05, 250
"""√u Å. A reaction path takes steps this long, and is relaxed from where it ends."""
SAME_ENERGY = 0.01
"""eV."""


def reach(goal: Goal, images: Sequence[Atoms], directions: Sequence[Floats] = ()) -> list[Outcome]:
    starts = [Start(from_atoms(0, atoms), goal) for atoms in images]
    for start, direction in zip(starts, directions, strict=False):
        start.direction = direction
    return finished(starts, [*map(surface_of, images)], Optimizer(fmax=FMAX))


def at(atoms: Atoms, positions: Floats | None) -> Atoms:
    return Atoms(atoms.numbers, positions, info=atoms.info)


def vibrations_of(atoms: Atoms) -> Floats:
    """An orthonormal basis of the mass-weighted moves that are not rigid, as columns."""
    roots, arms = np.sqrt(atoms.get_masses())[:, None], atoms.positions
    rigid = [roots * move for axis in np.eye(3) for move in (axis, np.cross(axis, arms))]
    return null_space(np.reshape(rigid, (6, -1)), rcond=1e-6)


def weighted_hessian(atoms: Atoms) -> Floats:
    """By central differences in Cartesians."""
    surface, x = surface_of(atoms), atoms.positions.ravel()
    moves, roots = DIFFERENCE * np.eye(len(x)), np.sqrt(atoms.get_masses().repeat(3))
    rows = [surface((x - d).tobytes())[1] - surface((x + d).tobytes())[1] for d in moves]
    hessian = np.reshape(rows, moves.shape) / (2 * DIFFERENCE) / np.outer(roots, roots)
    return (hessian + hessian.T) / 2


def imaginary_frequencies(atoms: Atoms, hessian: Floats) -> Floats:
    basis, roots = vibrations_of(atoms), np.sqrt(atoms.get_masses().repeat(3))
    projected = basis @ basis.T @ hessian @ basis @ basis.T * np.outer(roots, roots)
    frequencies = -VibrationsData.from_2d(atoms, projected).get_frequencies().imag
    return np.sort(frequencies[frequencies < -NOISE])


def end_of_path(saddle: Atoms, hessian: Floats, mode: Floats) -> Atoms:
    """Page and McIver's steps, each exact for a quadratic surface, with Bofill's updates."""
    atoms, surface = saddle.copy(), surface_of(saddle)
    roots = np.sqrt(atoms.get_masses().repeat(3))
    step, before = ARC * roots * mode.ravel() / np.linalg.norm(roots * mode.ravel()), 0.0
    for _ in range(MAX_PATH_STEPS):
        atoms.positions += (step / roots).reshape(-1, 3)
        gradient = -surface(atoms.positions.tobytes())[1].ravel() / roots
        miss, before = gradient - before - hessian @ step, gradient
        dual = (step + miss * (miss @ step) / (miss @ miss)) / (step @ step)
        dual -= step * (miss @ step) ** 2 / (miss @ miss) / (step @ step) ** 2
        half = np.outer(dual, miss - (miss @ step) / 2 * dual)
        hessian, basis = hessian + half + half.T, vibrations_of(atoms)
        curvatures, vectors = np.linalg.eigh(basis.T @ hessian @ basis)
        if (shares := flow(curvatures, gradient @ basis @ vectors)) is None:
            break
        step = basis @ vectors @ shares
    return atoms


def flow(curvatures: Floats, slopes: Floats) -> Floats | None:
    """How far each mode moves in a step of steepest descent, unless the minimum is nearer."""

    def after(time: float) -> Floats:
        return -slopes * time * exprel((-curvatures * time).clip(max=50))

    if np.linalg.norm(after(1e6)) < ARC:
        return None
    return after(brentq(lambda time: np.linalg.norm(after(time)) - ARC, 0, 1e6, maxiter=500))


def check_saddles(guesses: list[Atoms]) -> list[tuple[Atoms, Floats, Floats]]:
    """Return each saddle with its Hessian, once for each sign of its mode."""
    sides, confirmed, outcomes = [], 0, reach(Goal.SADDLE, guesses)
    for guess, outcome in zip(guesses, outcomes, strict=True):
        saddle, keys = at(guess, outcome.positions), outcome.keys
        imaginary = imaginary_frequencies(saddle, hessian := weighted_hessian(saddle))
        found = keys.get(SEARCH_EVALUATIONS), outcome.evaluations, keys.get(LOWEST_FREQUENCY)
        print(guess.info["name"], *found, imaginary.round(), outcome.reason or "", flush=True)
        if outcome.status is Status.CONVERGED:
            confirmed += len(imaginary) == 1
            sides += [(saddle, hessian, sign * keys[MODE].reshape(-1, 3)) for sign in (1, -1)]
    search = np.array([each.keys.get(SEARCH_EVALUATIONS, each.evaluations) for each in outcomes])
    print(
        f"{len(sides) // 2} of {len(guesses)} converged, and the full Hessian confirms "
        f"{confirmed}. In the median {np.median(search)} evaluations find one, and "
        f"{np.median([each.evaluations for each in outcomes] - search)} prove it."
    )
    return sides


def compare_ends(saddles: Sequence[Atoms], ends: list[Outcome], references: list[Outcome]) -> None:
    bonds = minima = 0
    for saddle, *pair in zip(saddles, ends, references, strict=True):
        same = np.array_equal(*(find_bonds(saddle.numbers, end.positions, None) for end in pair))
        bonds += same
        minima += same and abs(pair[0].energy - pair[1].energy) < SAME_ENERGY
    print(
        f"Of {len(ends)} descents {sum(end.status is Status.CONVERGED for end in ends)} converged, "
        f"in {np.median([end.evaluations for end in ends])} evaluations in the median. {bonds} "
        f"have the bonds of the path's end, and {minima} its energy too."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("guesses")
    sides = check_saddles(ase.io.read(parser.parse_args().guesses, ":"))
    saddles, _, modes = zip(*sides, strict=True)
    references = reach(Goal.MINIMUM, [end_of_path(*side) for side in sides])
    compare_ends(saddles, reach(Goal.DESCENT, saddles, modes), references)


if __name__ == "__main__":
    main()
