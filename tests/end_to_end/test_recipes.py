"""Each recipe of the manual runs as it is written, and prints what the page says."""

import os
import re
import subprocess
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "recipes.md"
RECIPES = dict(section.split("\n", 1) for section in PAGE.read_text().split("\n## ")[1:])
DECIMAL = re.compile(r"-?\d+\.\d+")
VARYING = re.compile(f"{DECIMAL.pattern}|[█-▏]")
SBATCH = """#!/bin/sh
for task in $(seq 1 "${2##*-}"); do SLURM_ARRAY_TASK_ID=$task sh "$3" || exit; done
"""


def is_shown(wanted, line):
    """The words are the same, and the decimals agree as far as two machines do."""
    if VARYING.sub("", wanted).split() != VARYING.sub("", line).split():
        return False
    found, expected = ([float(x) for x in DECIMAL.findall(text)] for text in (line, wanted))
    return len(found) == len(expected) and found == pytest.approx(expected, abs=0.1, rel=0.05)


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_gives_its_stated_result(title, forked_environment, request, tmp_path_factory):
    blocks = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", RECIPES[title]))
    commands = blocks["sh"]
    if "--model aimnet2" in commands:  # its published weights are a download
        local = " ".join(map(str, request.getfixturevalue("aimnet2")))
        commands = commands.replace("--model aimnet2", local)
    if "make" in blocks:
        Path("Makefile").write_text(blocks["make"])
    sbatch = tmp_path_factory.mktemp("slurm") / "sbatch"
    sbatch.write_text(SBATCH)
    sbatch.chmod(0o755)
    path = f"{sbatch.parent}{os.pathsep}{forked_environment['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", f"exec 2>&1\n{commands}"],
        env=forked_environment | {"PATH": path, "COLUMNS": "80"},
        stdout=subprocess.PIPE,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    lines = iter(done.stdout.splitlines())
    for wanted in blocks["text"].splitlines():
        assert any(is_shown(wanted, line) for line in lines), f"{wanted}\nis not in\n{done.stdout}"
