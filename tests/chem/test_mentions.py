"""A message names a structure so that nobody need know how the program counts."""

from dataclasses import replace

from autobatch.chem.names import mention
from autobatch.core.errors import ordinal
from autobatch.core.structures import water


def test_ordinals_are_english():
    written = ["1st", "2nd", "3rd", "4th", "11th", "12th", "13th", "21st", "111th", "1,203rd"]
    assert [ordinal(int(each[:-2].replace(",", ""))) for each in written] == written


def test_a_structure_is_named_by_its_name_and_its_place():
    named = replace(water(), index=2, info={"name": "heavy\nwater"})
    assert mention(water()) == "the 1st structure"
    assert mention(named, "a.sdf") == "heavy water, the 3rd structure of a.sdf"
    assert mention(replace(water(), smiles="C" * 40), briefly=True) == "C" * 29 + "…, the 1st"
