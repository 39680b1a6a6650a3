"""A job on several inputs, killed."""

import json
import signal
import subprocess
from pathlib import Path

from faulty import counted_springs
from folders import TOY, assert_as_if_alone, write_folder

from autobatch.workflows.job import run


def test_a_killed_job_resumes(relax, forked_environment, monkeypatch):
    write_folder()
    evaluated = counted_springs(monkeypatch)
    command = ["run", "in", "-o", "out", *TOY]
    killed = subprocess.run(
        ["faulty", *command],
        env=forked_environment | {"SIGNAL_AT": "9:5"},
        capture_output=True,
    )
    standing = relax("status", "out").stdout
    assert (killed.returncode, "interrupted" in standing) == (-signal.SIGKILL, True)
    assert "a.relaxed.xyz: complete" in standing
    monkeypatch.setattr(run, "LOCKED_THROUGHOUT", 1)
    done = relax(*command, "--report", "r.json")
    report = json.loads(Path("r.json").read_text())
    assert (done.returncode, report["resumed"] > 0, report["structures"]) == (0, True, 14)
    assert sum(evaluated) < report["evaluations"]
    assert_as_if_alone(relax, "out")
