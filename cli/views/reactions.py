"""Reaction energies on the terminal: the conditions, and last the answer."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from autobatch.core.errors import some

from .terminal import figures, note, say, show_table, stdout, wrapped

if TYPE_CHECKING:
    from autobatch.ensemble.reactions import Reaction


def show_reactions(reactions: Sequence["Reaction"]) -> None:
    species = {each.name: each for r in reactions for each in r.species}.values()
    note("ΔE is between the lowest conformers. ΔH, ΔS and ΔG are of whole ensembles.")
    if lacking := [each.name for each in species if math.isnan(each.gibbs)]:
        note(f"Only ΔE is known without the frequencies of {some(lacking)}; see --thermo.")
    by_conditions = defaultdict(list)
    for reaction in reactions:
        by_conditions[_conditions(reaction)].append(reaction)
    for conditions, alike in by_conditions.items():
        stdout.print()
        for line in conditions:
            say(line, stdout)
        if len(reactions) == 1:
            _show_one(reactions[0])
        else:
            _show_many(alike)


def _conditions(reaction: "Reaction") -> tuple[str, ...]:
    first = reaction.species[0].ensemble
    where = f"In {first.solvent or 'the gas phase'}"
    if not reaction.has_gibbs:
        return (f"{where}, on {first.level}.",)
    state = f"{reaction.temperature:g} K, with a standard state of {reaction.standard_state}"
    lines = f"{where} at {state}.", f"Energies from {first.level}."
    if first.frequencies_model == first.level:
        return lines
    return *lines, f"Frequencies from {first.frequencies_model}."


def _quantities(reaction: "Reaction") -> list[tuple[str, str, str]]:
    energy = "ΔE", f"{reaction.energy:z.2f}", "kcal/mol"
    if not reaction.has_gibbs:
        return [energy]
    constant = reaction.constant
    return [
        energy,
        ("ΔH", f"{reaction.enthalpy:z.2f}", "kcal/mol"),
        ("ΔS", f"{reaction.entropy:z.2f}", "cal/(mol K)"),
        ("ΔG", f"{reaction.gibbs:z.2f}", "kcal/mol"),
        ("K", f"{constant:.3g}" if 0.001 < constant < 999 else f"{constant:.2e}", ""),
    ]


def _show_one(reaction: "Reaction") -> None:
    say(Text(reaction.equation, "bold"), stdout)
    for symbol, value, unit in _quantities(reaction):
        say(f"  {symbol:2} = {value:>8} {unit}".rstrip(), stdout)


def _show_many(reactions: list["Reaction"]) -> None:
    rows = [_quantities(reaction) for reaction in reactions]
    note("In kcal/mol, and ΔS in cal/(mol K)." if reactions[0].has_gibbs else "In kcal/mol.")
    equations = wrapped("Reaction", [reaction.equation for reaction in reactions])
    values = [figures(own[0][0], [value for _, value, _ in own]) for own in zip(*rows, strict=True)]
    show_table([equations, *values])
