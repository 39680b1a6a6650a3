"""A study's results depend on its molecule, and not on its name or its place among others."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
from mmff import Mmff, force_field

MMFF = "--calculator", "mmff:Mmff", "--scales-with", "n_atoms"


@pytest.mark.parametrize(
    "command",
    [
        ("search", "--max-evaluations", 60),
        ("scan", "--along", "1,2,3,4", "--from", 60, "--to", 75),
    ],
)
def test_another_name_and_place_give_the_same_results(relax, monkeypatch, command):
    def with_names(self):
        super(Mmff, self).__init__()
        self.fields = dict.fromkeys(["first", "renamed"], force_field("FCCF"))

    monkeypatch.setattr(Mmff, "__init__", with_names)
    Path("alone.smi").write_text("FCCF first\n")
    Path("among.smi").write_text("C1CC bad\nCC CC\nFCCF renamed\n")
    for name in ("alone", "among"):
        relax(*command, f"{name}.smi", *MMFF, "-o", f"{name}.xyz")
    alone = ase.io.read("alone.xyz", ":")
    among = [atoms for atoms in ase.io.read("among.xyz", ":") if atoms.info["relax_parent"] == 2]
    assert len(alone) == len(among) == 2
    for one, other in zip(alone, among, strict=True):
        assert other.info["name"] == "renamed"
        assert np.abs(one.positions - other.positions).max() < 1e-6
        for key in ("evaluations", "total_evaluations", "copies", "flags"):
            assert one.info.get(f"relax_{key}") == other.info.get(f"relax_{key}")
