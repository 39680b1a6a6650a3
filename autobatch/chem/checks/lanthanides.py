"""The electrons of a structure on a model that keeps the 4f shell in the core, as GFN2-xTB does.

To such a model every lanthanide is trivalent, from cerium's f¹ to lutetium's f¹⁴.
"""

from autobatch.core.structures import Ints

_LANTHANUM, _FULL_SHELL = 57, 14


def f_electrons(numbers: Ints) -> Ints:
    """Return those of each lanthanide among the atoms."""
    return numbers[(numbers > _LANTHANUM) & (numbers <= _LANTHANUM + _FULL_SHELL)] - _LANTHANUM


def unpaired_f_electrons(numbers: Ints) -> int:
    """Count them by Hund's rule."""
    return sum(min(count, _FULL_SHELL - count) for count in f_electrons(numbers).tolist())


def valence_multiplicity(numbers: Ints, charge: int, spin: int) -> int:
    """Return what is left of the multiplicity once the f shells have taken all that they can."""
    if not (in_core := unpaired_f_electrons(numbers)):
        return spin
    lowest = 1 + int(numbers.sum() - f_electrons(numbers).sum() - charge) % 2
    return max(spin - in_core, lowest)
