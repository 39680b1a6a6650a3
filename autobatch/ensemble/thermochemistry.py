"""Enthalpy, entropy and free energy of an ideal gas, from a result's frequencies.

Rigid rotor and harmonic oscillator, but with Grimme's quasi-RRHO entropy, in which a soft mode
passes over into a free rotor, and with threefold tops as hindered rotors.
All in eV, K and cm⁻¹ unless stated.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from ase import units

from autobatch.chem.elements import mass_numbers
from autobatch.chem.geometry.superposition import symmetry_number
from autobatch.chem.graph.rotors import Top, find_tops
from autobatch.chem.units import KCAL
from autobatch.core import flags
from autobatch.core import result_keys as key
from autobatch.core.results import NOISE, Record, Status
from autobatch.core.settings import Settings
from autobatch.core.structures import Floats, Structure

PRESSURE = 101_325 * units.Pascal
HBAR = units._hbar * units.J * units.s
ROTOR_FREQUENCY = 100.0
"""Here a mode's entropy is half an oscillator's and half a rotor's."""
LARGEST_MOMENT = 1e-44 * units.kg * units.m**2
"""u Å². Grimme's limit to the moment of inertia of such a rotor."""
LOWEST_COUNTED = 0.01
"""The last digit of a stored frequency."""
NO_HESSIAN = (
    "The frequencies are unknown, since an evaluation for them failed or the constraints are "
    "redundant; try another model, or hold fewer values."
)
SAME_FINGERPRINT = 0.004
"""Å and u. A PDB file's rounding moves a fingerprint by a tenth of that."""
_LASTING = {flags.SADDLE, flags.IMAGINARY, flags.FREQUENCIES_UNCERTAIN, flags.SCAN_JUMP}
_LASTING |= {flags.OUT_OF_REACH, flags.BONDS_CHANGED, flags.SEPARATED, flags.STEREO_CHANGED}


class HinderedRotor(NamedTuple):
    """A row of `relax_rotors`, with a potential of one cosine."""

    pivot: float
    """Its central atom, counted from 1."""
    symmetry: float
    wells: float
    barrier: float
    """kcal/mol. It is negative if the geometry lies on top of it."""
    moment: float
    """u Å²."""

    @classmethod
    def all_in(cls, record: Record) -> list[Self]:
        rows = np.array(record.outcome.keys.get(key.ROTORS, ()), float).reshape(
            -1, len(cls._fields)
        )
        return [cls(*row) for row in rows.tolist()]

    def energy_and_entropy(self, kt: float) -> tuple[float, float]:
        """The classical values in kT and k, with the geometry's own energy as zero."""
        from scipy.special import i0e, i1e

        y = self.barrier * KCAL / (2 * kt)
        free = math.sqrt(math.tau * self.moment * kt) / (HBAR * self.symmetry)
        energy = float(0.5 + y - y * i1e(y) / i0e(y))
        return energy, math.log(free * i0e(y)) + abs(y) - y + energy


class Thermochemistry(NamedTuple):
    zpe: float
    enthalpy: float
    """It includes the electronic energy."""
    entropy: float
    symmetry_number: int
    temperature: float

    @classmethod
    def of(cls, record: Record, temperature: float) -> Self:
        (structure, outcome), kt = record, units.kB * temperature
        frequencies, masses = np.atleast_1d(outcome.keys[key.FREQUENCIES]), structure.masses
        rotations = 3 * len(structure) - 3 - len(frequencies)
        sigma = outcome.keys.get(key.SYMMETRY_NUMBER) or _symmetry_number(record)
        rotors, is_counted = HinderedRotor.all_in(record), frequencies >= -NOISE
        shares = np.array(outcome.keys[key.ROTOR_SHARES], float) if rotors else 0 * frequencies
        if shares.shape != frequencies.shape or not abs(shares.sum() - len(rotors)) < 0.1:
            raise ValueError("the shares do not add up to the rotors")
        quanta, shares = counted(frequencies) * units.invcm, shares[is_counted]
        zpe = float(quanta.sum() / 2)
        # By Pitzer and Gwinn's rule, a classical rotor takes the place of a classical oscillator.
        energy = zpe + float(quanta @ occupations(quanta / kt) - shares.sum() * kt)
        energy += (5 + rotations) / 2 * kt
        entropy = translational_entropy(masses.sum(), kt) + vibrational_entropy(quanta, shares, kt)
        entropy += rotational_entropy(moments(masses, record.positions)[:rotations], kt)
        entropy += math.log((structure.spin or 1) / sigma)
        for its_energy, its_entropy in (rotor.energy_and_entropy(kt) for rotor in rotors):
            energy, entropy = energy + its_energy * kt, entropy + its_entropy
        enthalpy = (outcome.energy or 0.0) + energy
        return cls(zpe, enthalpy, units.kB * entropy, int(sigma), temperature)

    @property
    def gibbs(self) -> float:
        return self.enthalpy - self.temperature * self.entropy

    def keys(self) -> dict[str, float]:
        return {
            key.ZPE: self.zpe,
            key.ENTHALPY: self.enthalpy,
            key.ENTROPY: self.entropy,
            key.GIBBS: self.gibbs,
            key.SYMMETRY_NUMBER: self.symmetry_number,
            key.TEMPERATURE: self.temperature,
        }


def add_free_energies(records: Iterable[Record], temperature: float) -> None:
    for record in records:
        structure, outcome = record
        if len(structure) == 1 and outcome.status is Status.CONVERGED and _is_free(structure):
            outcome.keys[key.FREQUENCIES] = np.zeros(0)
        if flags.CURVATURE_UNKNOWN in outcome.flags and key.FREQUENCIES not in outcome.keys:
            outcome.status, outcome.reason = Status.FAILED, NO_HESSIAN
        elif key.FREQUENCIES in outcome.keys and _is_free(structure):
            outcome.keys |= Thermochemistry.of(record, temperature).keys()
            outcome.keys[key.FINGERPRINT] = _fingerprint(record)


def carry_over(record: Record, settings: Settings) -> None:
    """Give a result whose geometry was kept the free energy and the flags that still hold."""
    outcome, earlier = record.outcome, record.structure.earlier
    if not (earlier and settings.keeps_geometry) or outcome.energy is None:
        return
    its_flags = str(earlier.get(key.FLAGS, "")).split(",")
    has_its_own = settings.thermo or settings.ensure_minimum
    was_neutral = flags.CHARGE_IGNORED in its_flags
    composite = {} if has_its_own or was_neutral else _composite(record, earlier)
    if composite or key.SCAN in earlier:
        outcome.flags += tuple(flag for flag in its_flags if flag in _LASTING)
        outcome.keys |= composite
        if key.CHANGES in earlier:
            outcome.keys[key.CHANGES] = earlier[key.CHANGES]


def _composite(record: Record, earlier: dict[str, Any]) -> dict[str, Any]:
    """The keys of its free energy. There are none if the input was edited, or never had one."""
    keys = {name: earlier[name] for name in key.THERMO_KEYS if name in earlier}
    own = _fingerprint(record)
    try:
        stated = np.array(keys.setdefault(key.FINGERPRINT, own), float)
        shift = (record.outcome.energy or 0.0) - float(earlier["energy"])
        keys |= {name: float(keys[name]) + shift for name in (key.GIBBS, key.ENTHALPY)}
        return keys if np.abs(stated - own).max() <= SAME_FINGERPRINT else {}
    except (KeyError, TypeError, ValueError):
        return {}


def _fingerprint(record: Record) -> Floats:
    """Its charge, spin and mass, and four lengths that no turn, shift or order of atoms changes.

    Rounded coordinates move each length by about their own error, whatever the molecule's size.
    """
    structure, masses = record.structure, record.structure.masses
    arms = record.positions - record.positions.mean(axis=0)
    extents = np.sqrt(np.linalg.eigvalsh(arms.T @ arms).clip(min=0))
    weighted = math.sqrt(masses @ np.vecdot(arms, arms) / masses.max())
    state = structure.charge or 0, structure.spin or 1, masses.sum()
    return np.round([*state, *extents, weighted], 4)


def _is_free(structure: Structure) -> bool:
    """Whether it can move and turn as a molecule of a gas does."""
    return not (structure.periodic or structure.is_constrained)


def lacks_rotors(record: Record) -> bool:
    """Whether its free energy takes tops for vibrations, as the first revision's did."""
    keys, numbers = record.outcome.keys, record.structure.numbers
    return (
        key.GIBBS in keys and key.ROTORS not in keys and bool(find_tops(numbers, record.positions))
    )


def turning_tops(record: Record) -> list[Top]:
    """The tops whose whole turn is in its free energy."""
    pivots = {rotor.pivot - 1 for rotor in HinderedRotor.all_in(record)}
    tops = find_tops(record.structure.numbers, record.positions) if pivots else []
    return [top for top in tops if top.pivot in pivots]


def _symmetry_number(record: Record) -> int:
    """Take each rotor as a round body, so that toluene has 2 however its methyl stands. Only the
    geometry as it is shows the two ends of ethane to be alike."""
    structure, positions = record.structure, record.positions
    numbers, labels = structure.numbers, mass_numbers(structure)
    as_it_is, kept = symmetry_number(numbers, positions, labels), np.ones(len(numbers), bool)
    for top in turning_tops(record):
        kept[top.atoms] = False
        labels[top.pivot] += round(structure.masses[top.atoms].sum())
    if kept.all():
        return as_it_is
    return max(as_it_is, symmetry_number(numbers[kept], positions[kept], labels[kept]))


def counted(frequencies: Floats) -> Floats:
    """A saddle's imaginary modes are left out. One that is only slightly imaginary is taken as
    real, since leaving out so soft a mode would cost a whole kcal/mol."""
    return np.abs(frequencies[frequencies >= -NOISE]).clip(min=LOWEST_COUNTED)


def moments(masses: Floats, positions: Floats) -> Floats:
    """u Å². The principal moments of inertia, the largest first."""
    arms = positions - masses @ positions / masses.sum()
    spreads = np.linalg.eigvalsh(arms.T * masses @ arms)
    return np.asarray(spreads.sum() - spreads)


def occupations(x: Floats) -> Floats:
    """The mean number of quanta in oscillators whose quanta are x kT."""
    return np.asarray(-np.exp(-x) / np.expm1(-x))


# These entropies are in units of Boltzmann's constant.


def translational_entropy(mass: float, kt: float) -> float:
    return 2.5 + 1.5 * math.log(mass * kt / (math.tau * HBAR**2)) + math.log(kt / PRESSURE)


def rotational_entropy(moments: Floats, kt: float) -> float:
    """An atom has no moments, a linear molecule two, and any other three."""
    about_axes = (1 + np.log(2 * moments * kt / HBAR**2)).sum() / 2
    return float(about_axes + (math.log(math.pi) / 2 if len(moments) == 3 else 0))


def vibrational_entropy(quanta: Floats, rotor_shares: Floats, kt: float) -> float:
    """The hindered rotors' share of each mode keeps only its quantum correction."""
    x = quanta / kt
    oscillators = x * occupations(x) - np.log(-np.expm1(-x))
    inertia = 1 / (2 * quanta / HBAR**2 + 1 / LARGEST_MOMENT)
    rotors = (1 + np.log(math.tau * inertia * kt / HBAR**2)) / 2
    weights = 1 / (1 + (ROTOR_FREQUENCY * units.invcm / quanta) ** 4)
    mixed, classical = weights * oscillators + (1 - weights) * rotors, 1 - np.log(x)
    return float((1 - rotor_shares) @ mixed + rotor_shares @ (oscillators - classical))
