"""What a call need not import, start or read again."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import ase.io
import pytest
from ase import Atoms
from ase.neighborlist import neighbor_list
from samples import SMALL_ORB, CappedMemory, batch_of, conformers, rattled

from autobatch.core import provenance
from autobatch.core.cache import cache_folder
from autobatch.device import kernels, neighbours

IMPORTS = """
import sys
def imported(*prefixes): print(*sorted(m for m in sys.modules if m.startswith(prefixes)))
from autobatch.workflows.job.loop import Loop
from relax_cli.main import invoke
imported("scipy", "rdkit", "torch", "ase.io")
import autobatch.potentials.orb.loader as loader
loader.disagreement = lambda *_: None  # made once for a checkpoint, with orb-models' own code
command = ["run", "-q", "in.xyz", "--weights", sys.argv[1], "--max-steps", "2", "--allow-partial"]
assert invoke([*command, "-o", "a.xyz", "--no-d3"]) == 0
imported("scipy", "sympy", "rdkit", "warp", "ase.io")
assert invoke([*command, "-o", "b.xyz"]) == 0
imported("scipy", "sympy", "rdkit", "nvalchemiops", "ase.io")
"""


def test_a_small_molecule_imports_only_what_it_uses():
    ase.io.write("in.xyz", rattled("CH3OH"))
    command, own = [sys.executable, "-c", IMPORTS, SMALL_ORB], {"XDG_CACHE_HOME": str(Path.cwd())}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | own)
    assert done.stdout.splitlines() == ["", "", f"nvalchemiops nvalchemiops.{kernels.D3}"], done


def test_molecules_edges_are_counted_exactly_in_any_blocks(monkeypatch):
    images = [*conformers(12), Atoms("He"), rattled("C60")]
    expected = [len(neighbor_list("i", atoms, 2.0)) for atoms in images]
    for pairs in (1, 50, 10**6):
        monkeypatch.setattr(neighbours, "PAIRS_AT_ONCE", pairs)
        assert neighbours.count_edges(batch_of(images), 2.0).tolist() == expected


def test_starting_warp_is_not_put_down_to_the_scaler_pass():
    meter = (card := CappedMemory(1000)).meter()
    with meter.span("scale"):
        with meter.instead("load"):
            kept = card.allocate(700)
        card.allocate(20)
    del kept
    assert {name: p.added_bytes for name, p in meter.passes.items()} == {"scale": 20, "load": 700}


def test_kernels_compile_elsewhere_if_warps_cache_cannot_be_written(monkeypatch):
    Path("file").touch()
    for usual, is_usable in (("folder", True), ("file", False)):
        monkeypatch.setenv("WARP_CACHE_PATH", usual)
        config = SimpleNamespace(kernel_cache_dir=None, version="1")
        kernels._ensure_kernel_cache(SimpleNamespace(config=config))
        assert (config.kernel_cache_dir is None) == is_usable
        assert Path(config.kernel_cache_dir or usual, "1").is_dir()


@pytest.fixture
def reads(monkeypatch):
    paths, digest = [], provenance.digest
    monkeypatch.setattr(provenance, "digest", lambda path: paths.append(path) or digest(path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.cwd()))
    return paths


def facts_of(content):
    return {"weights": hashlib.sha256(content).hexdigest()[:16]}


def test_a_checkpoint_is_hashed_once_until_it_changes(reads, monkeypatch):
    monkeypatch.setattr(provenance, "CLOCK_TICK_NS", -(10**9))
    (path := Path("w")).write_bytes(b"one")
    assert [provenance.file_facts(weights=path) for _ in range(2)] == [facts_of(b"one")] * 2
    assert len(reads) == 1
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"two")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert provenance.file_facts(weights=path) == facts_of(b"two")
    for entry in (cache_folder() / "digests").iterdir():
        entry.write_text(entry.read_text().replace(facts_of(b"two")["weights"], "0" * 16))
    assert provenance.file_facts(weights=path) == facts_of(b"two")


def test_a_checkpoint_written_within_a_tick_of_the_clock_is_hashed_again(reads, monkeypatch):
    monkeypatch.setattr(provenance, "CLOCK_TICK_NS", 10**12)
    (path := Path("w")).write_bytes(b"one")
    assert [provenance.file_facts(weights=path) for _ in range(2)] == [facts_of(b"one")] * 2
    assert len(reads) == 2
