"""An implicit solvent for any model: GFN2-xTB in ALPB, less GFN2-xTB in the gas phase."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import torch
from ase.units import Bohr, Hartree
from tblite.interface import Calculator
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from autobatch.core.structures import Floats, Ints, Structure
from autobatch.device.batch import Batch, Prediction
from autobatch.potentials.entry import Model
from autobatch.potentials.xtb import ACCURACY, valence_spin

type KnownAnswer = tuple[float, Floats]


def load(model: Model, device: torch.device) -> "Solvation":
    assert model.solvent
    return Solvation(model.solvent)


class SolventShift:
    """What the solvent adds for one structure. Each calculation keeps its last wavefunction."""

    def __init__(
        self, numbers: Ints, positions: Floats, charge: int, spin: int, solvent: str
    ) -> None:
        state = numbers, positions / Bohr, charge, valence_spin(numbers, charge, spin) - 1
        self._calculators = [Calculator("GFN2-xTB", *state) for _ in ("wet", "dry")]
        self._calculators[0].add("alpb-solvation", solvent)
        for calculator in self._calculators:
            calculator.set("verbosity", 0)
            calculator.set("accuracy", ACCURACY)
        self._results: list = [None, None]
        self._positions: Floats | None = None

    def at(self, positions: Floats) -> KnownAnswer:
        if self._positions is None or not np.array_equal(positions, self._positions):
            # A calculation that fails leaves nothing to go on from.
            earlier, self._results, self._positions = self._results, [None, None], None
            for calculator in self._calculators:
                calculator.update(positions / Bohr)
            self._results = list(map(Calculator.singlepoint, self._calculators, earlier))
            self._positions = positions.copy()
        wet, dry = self._results
        forces = (dry["gradient"] - wet["gradient"]) * Hartree / Bohr
        return float(wet["energy"] - dry["energy"]) * Hartree, forces


class Solvation:
    """Runs on the host, a structure to each core: tblite lets go of Python while it computes.
    Its calculators are set up in one thread, since that alone writes to static memory."""

    def __init__(self, solvent: str) -> None:
        self._solvent, self._openmp = solvent, ThreadpoolController().select(user_api="openmp")
        self._shifts: WeakKeyDictionary[Structure, dict[int, SolventShift]] = WeakKeyDictionary()
        """They are kept by ticket, for as long as a structure is in use."""

    def __call__(self, batch: Batch) -> Prediction:
        positions = batch.by_structure(batch.positions)
        rows = list(zip(batch.structures, batch.tickets.tolist(), positions, strict=True))
        shifts = [self._shift(*row) for row in rows]
        if len(batch) == 1:  # an error then names the cause, and OpenMP has the cores
            answers = [shifts[0].at(positions[0])]
        else:
            one_core = partial(self._openmp.limit, limits=1)  # which OpenMP keeps for each thread
            pool = ThreadPoolExecutor(torch.get_num_threads(), initializer=one_core)
            try:
                answers = list(pool.map(_or_nan, shifts, positions))
            finally:
                pool.shutdown(cancel_futures=True)
        energies, forces = zip(*answers, strict=True)
        return Prediction(batch.upload(np.array(energies)), batch.upload(np.concatenate(forces)))

    def _shift(self, structure: Structure, ticket: int, positions: Floats) -> SolventShift:
        kept = self._shifts.setdefault(structure, {})
        if ticket not in kept:
            state = structure.charge or 0, structure.spin or 1
            kept[ticket] = SolventShift(structure.numbers, positions, *state, self._solvent)
        return kept[ticket]


def _or_nan(shift: SolventShift, positions: Floats) -> KnownAnswer:
    """The evaluator tries a structure with NaN again alone, and repeats no other."""
    with suppress(Exception):
        return shift.at(positions)
    return np.nan, np.full_like(positions, np.nan)
