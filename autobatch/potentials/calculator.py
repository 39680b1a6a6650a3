"""Potentials that take one structure at a time through ASE calculators, such as the user's own."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError

from autobatch.core.errors import ModelError, NoStressError, one_line
from autobatch.core.settings import Settings
from autobatch.core.structures import Bools, Floats, Structure
from autobatch.device.batch import Batch, Prediction
from autobatch.device.meter import Meter
from autobatch.potentials.entry import Model
from autobatch.potentials.loading import Loaded
from autobatch.potentials.weights import search_current_folder


def load(model: Model, settings: Settings, meter: Meter) -> Loaded:
    return Loaded(UserCalculator(model.name, meter), "calculator")


class SerialPotential:
    """Evaluates a batch in a loop. A structure keeps its calculator, and so its wavefunction, for
    as long as it is in every batch."""

    def __init__(self, calculator_for: Callable[[Atoms], Any], meter: Meter) -> None:
        self._calculator_for, self._meter = calculator_for, meter
        # A ticket alone comes again in the next input, and a structure may fill several rows.
        self._kept: dict[tuple[int, Structure], Any] = {}

    def __call__(self, batch: Batch, rough: Bools | bool = False) -> Prediction:
        keys = list(zip(batch.tickets.tolist(), batch.structures, strict=True))
        self._kept = {key: self._kept[key] for key in keys if key in self._kept}
        with self._meter.span("model"):
            results = map(self._evaluate, keys, _images(batch), batch.strained)
            energies, forces, stresses = zip(*results, strict=True)
        return Prediction(
            batch.upload(np.array(energies)),
            batch.upload(np.concatenate(forces)),
            stresses=batch.upload(np.array(stresses)) if batch.strained.any() else None,
        )

    def _evaluate(
        self, key: tuple[int, Structure], atoms: Atoms, strained: bool
    ) -> tuple[float, Floats, Floats]:
        kept = self._kept.pop(key, None)  # a calculation that fails leaves nothing to go on from
        atoms.calc = self._calculator_for(atoms) if kept is None else kept
        # Derivatives first: calculators that compute only what is asked give the energy with them.
        stress = _stress(atoms) if strained else np.zeros((3, 3))
        forces = np.array(atoms.get_forces(), dtype=np.float64).reshape(len(atoms), 3)
        energy = float(atoms.get_potential_energy())
        self._kept[key] = atoms.calc
        return energy, forces, stress


class UserCalculator(SerialPotential):
    """MODULE:CALLABLE, called once, as it may load a model. The structures take turns with it."""

    def __init__(self, name: str, meter: Meter) -> None:
        super().__init__(self._after_reset, meter)
        module, _, attribute = name.partition(":")
        search_current_folder()
        self._folder = Path()
        try:
            with self._in_its_folder():
                make: Any = reduce(getattr, attribute.split("."), importlib.import_module(module))
                self._calculator = calculator = make()
        except (Exception, SystemExit) as error:
            raise ModelError(f"--calculator {name} cannot be loaded ({one_line(error)})") from error
        if isinstance(calculator, Atoms | type) or not hasattr(calculator, "get_forces"):
            kind = type(calculator).__name__
            raise ModelError(f"--calculator {name} must return an ASE calculator, not {kind}")

    def __call__(self, batch: Batch, rough: Bools | bool = False) -> Prediction:
        with self._in_its_folder():
            return super().__call__(batch)

    def _after_reset(self, atoms: Atoms) -> Any:
        # ASE's cache ignores `info`, so an ion would be handed the neutral molecule's result.
        self._kept.clear()
        _reset(self._calculator)
        return self._calculator

    @contextmanager
    def _in_its_folder(self) -> Iterator[None]:
        """Enter its folder, so that its `chdir` lasts for it and moves none of the job's paths."""
        with chdir(self._folder if self._folder.is_dir() else "."):
            try:
                yield
            finally:
                with suppress(FileNotFoundError):  # it removed the folder that it was in
                    self._folder = Path.cwd()


def _stress(atoms: Atoms) -> Floats:
    if hasattr(atoms.calc, "get_stress"):
        with suppress(PropertyNotImplementedError):
            return np.array(atoms.get_stress(voigt=False), dtype=np.float64)
    raise NoStressError(f"the calculator {type(atoms.calc).__name__}", "set it up to compute one")


def _images(batch: Batch) -> Iterator[Atoms]:
    """Each row as the calculator sees it, with the input's own keys and arrays."""
    positions = batch.by_structure(batch.positions)
    cells, charges, spins = batch.cell.cpu().numpy(), batch.charge.tolist(), batch.spin.tolist()
    for row, source in enumerate(batch.structures):
        info = source.info | {"charge": charges[row], "spin": spins[row]}
        atoms = Atoms(source.numbers, positions[row], cell=cells[row], pbc=source.pbc, info=info)
        atoms.arrays.update({name: values.copy() for name, values in source.arrays.items()})
        _spread_charge_and_spin(atoms)
        yield atoms


def _spread_charge_and_spin(atoms: Atoms) -> None:
    """State them in ASE's way too, since that is where most calculators look."""
    charge, unpaired = atoms.info["charge"], atoms.info["spin"] - 1
    if abs(atoms.get_initial_charges().sum() - charge) > 1e-6:
        atoms.arrays["initial_charges"] = np.full(len(atoms), charge / len(atoms))
    # A crystal's moments are a first guess, and its multiplicity is seldom meant.
    moment = np.linalg.norm(atoms.get_initial_magnetic_moments().sum(axis=0))
    if not atoms.pbc.any() and abs(moment - unpaired) > 1e-6:
        atoms.arrays["initial_magmoms"] = np.full(len(atoms), unpaired / len(atoms))


def _reset(calculator: Any) -> None:
    if hasattr(calculator, "reset"):
        calculator.reset()
    elif hasattr(calculator, "results"):
        calculator.atoms, calculator.results = None, {}
    for summand in getattr(getattr(calculator, "mixer", None), "calcs", ()):
        _reset(summand)
