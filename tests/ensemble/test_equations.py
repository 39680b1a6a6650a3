"""Equations as people type them."""

import pytest

from autobatch.core.errors import InputError
from autobatch.ensemble.equations import Equation, without_comment

NAMES = {"water", "dimer", "2-butanol", "1,4-dioxane", "acetic acid", "Na", "Na+", "Cl-", "NaCl"}
NAMES |= {"O2", "H2O", "C=C", "C#N", "[NH4+]", "N->[Pt]", "A", "B", "A+B", "A + B", "2", "12", "a"}


@pytest.mark.parametrize(
    ("typed", "left", "right"),
    [
        *(
            (f"2 water {arrow} dimer", ["2 water"], ["dimer"])
            for arrow in ["=", "=>", "<=>", "→", "⇌", "-->"]
        ),
        *(
            (f"2water{arrow}dimer", ["2 water"], ["dimer"])
            for arrow in ["=", "->", "<->", "<=>", "→"]
        ),
        ("  2\u00a0water\t->  1 dimer ", ["2 water"], ["dimer"]),
        (
            "2-butanol + 2 1,4-dioxane = 2 A",
            ["2-butanol", "2 1,4-dioxane"],
            ["2 A"],
        ),
        ("2 acetic  acid -> 2*A", ["2 acetic acid"], ["2 A"]),
        ("Na+ + Cl\u2212 -> NaCl", ["Na+", "Cl-"], ["NaCl"]),
        ("Na++Cl-->NaCl", ["Na+", "Cl-"], ["NaCl"]),
        ("1/2 O2 + ½O₂ + 0.5 O2 + 0,5 O2 = H₂O", ["1/2 O2"] * 4, ["H2O"]),
        ("C=C + 2[NH4+] = C#N + N->[Pt]", ["C=C", "2 [NH4+]"], ["C#N", "N->[Pt]"]),
        ("A + B -> A+B", ["A", "B"], ["A+B"]),
        ('A+2B -> 2 "A + B"', ["A", "2 B"], ["2 A + B"]),
        ("12 + 2 2 -> 2", ["12", "2 2"], ["2"]),
    ],
)
def test_what_is_typed_is_what_is_meant(typed, left, right):
    equation = Equation.parse(typed)
    sides = equation.terms(NAMES.intersection(equation.possible_names()))
    assert [[str(term) for term in side] for side in sides] == [left, right]
    assert {term.name for side in sides for term in side} <= NAMES


@pytest.mark.parametrize("name", ["1a", "22", "3-A", "0 water", "1/0 water"])
def test_a_missing_name_is_not_taken_for_a_multiple_of_another(name):
    assert Equation.parse(f"{name} -> A").terms(NAMES)[0] == [(1, name)]


@pytest.mark.parametrize("typed", ["", "water", "A ->", "A -> B -> A", "C=C=C", "A+" * 200 + "A=B"])
def test_what_is_no_equation_is_refused(typed):
    with pytest.raises(InputError, match="equation"):
        Equation.parse(typed)


def test_a_hash_in_a_name_begins_no_comment():
    assert without_comment("C#N + hit #3 -> B  #weak # 2") == "C#N + hit #3 -> B"
    assert without_comment(" #2 water -> dimer") == ""
