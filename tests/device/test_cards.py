"""Choosing a card, and naming what is in the way, on imitations of torch, Warp and nvidia-smi."""

from pathlib import Path

import ase.io
import pytest
import torch
from machines import (
    B200,
    CARD,
    CUDA_12,
    PASSED_OVER,
    RTX,
    TOO_OLD,
    V100,
    blind_warp,
    imitate,
    imitate_warp,
    nvidia_smi,
)
from samples import CPU, SMALL_ORB, copper, rattled

import autobatch
from autobatch.device import cards, kernels
from autobatch.device.cards import choose_device

PLAIN = ("--weights", SMALL_ORB, "--no-d3", "--scales-with", "n_atoms", "--max-steps", 0)


@pytest.fixture
def run(relax):
    def run(*options, images=None):
        ase.io.write("in.xyz", images or [rattled("H2O")])
        return relax("run", "in.xyz", "--allow-partial", "--overwrite", *options)

    return run


@pytest.mark.parametrize("case", PASSED_OVER)
def test_auto_says_once_why_it_passed_over_a_card(case, run, monkeypatch, recwarn):
    machine, *words = PASSED_OVER[case]
    imitate(monkeypatch, **machine)
    done = run(*PLAIN)
    (told,) = [line for line in done.stderr.splitlines() if line.startswith("warning:")]
    assert done.returncode == 0 and "running on the CPU" in told
    assert all(word in told for word in words)
    assert not [each for each in recwarn if "CUDA" in str(each.message)]

    asked = run(*PLAIN, "--device", "cuda:0", images=[rattled("NH3")])
    assert asked.returncode == 2 and told.partition("because ")[2] in asked.stderr


def test_python_gets_that_warning_and_not_torchs(monkeypatch, recwarn):
    imitate(monkeypatch, **PASSED_OVER["old driver"][0])
    list(autobatch.relax([rattled("H2O")] * 2, weights=SMALL_ORB, d3=False, max_steps=0))
    (told,) = [str(each.message) for each in recwarn if "driver" in str(each.message)]
    assert "R580" in told


@pytest.mark.parametrize("case", ["no card", "", "-1", "--device cpu", "--model gfn2-xtb"])
def test_no_warning_where_no_card_is_wanted(case, run, monkeypatch, recwarn):
    imitate(monkeypatch, driver=None if case == "no card" else "535.1", warning=TOO_OLD)
    if case in ("", "-1"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", case)
    options = case.split() if case.startswith("--") else []
    done = run(*(() if "xtb" in case else PLAIN), *options)
    assert done.returncode == 0 and "warning" not in done.stderr
    assert not [each for each in recwarn if "CUDA" in str(each.message)]
    assert Path("asked").exists() == (case == "no card")


def test_auto_takes_the_first_card_that_torch_has_code_for(monkeypatch):
    imitate(monkeypatch, "580.65", listed=[RTX, V100])
    assert cards.first_usable() == (CARD, None) and not Path("asked").exists()
    imitate(monkeypatch, "580.65", listed=[V100, RTX])
    device, obstacle = cards.first_usable()
    assert device == torch.device("cuda", 1) and "V100" in obstacle
    with pytest.raises(autobatch.RelaxError, match="only cuda:0 to cuda:1"):
        choose_device("cuda:2")
    imitate(monkeypatch, "580.65", listed=[B200], built=[*CUDA_12, "compute_90"])
    assert choose_device("auto") == CARD


def test_a_mistyped_list_of_visible_cards(monkeypatch):
    imitate(monkeypatch, "580.65")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert "CUDA_VISIBLE_DEVICES=3" in cards.why_no_card()


def test_a_driver_that_does_not_answer_matters_only_beside_a_card(monkeypatch, tmp_path):
    nvidia_smi(monkeypatch, "Failed to initialize NVML: Driver/library version mismatch", 18)
    assert cards.seen_by_driver(tmp_path) == cards.Driver()
    slot = tmp_path / "sys/bus/pci/devices/0000:01:00.0"
    slot.mkdir(parents=True)
    (slot / "vendor").write_text("0x10de\n")
    (slot / "class").write_text("0x030200\n")
    assert "version mismatch" in cards.seen_by_driver(tmp_path).fault
    monkeypatch.setenv("PATH", str(slot))
    assert "not installed" in cards.seen_by_driver(tmp_path).fault
    (tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    assert cards.seen_by_driver(tmp_path).fault is None


def test_a_card_that_is_taken(run, monkeypatch):
    def busy(device):
        raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")

    imitate(monkeypatch, "580.65", listed=[RTX])
    monkeypatch.setattr(torch.cuda, "set_device", busy)
    done = run(*PLAIN)
    assert done.returncode == 2 and "busy" in done.stderr and "nvidia-smi" in done.stderr


@pytest.mark.parametrize(
    ("warp", "words"),
    [
        ({}, ("CUDA 12.4", "warp-lang==1.17.0", "R580")),
        ({"driver": (13, 0), "archs": [70]}, ("no code", "warp-lang==1.17.0")),
        ({"toolkit": None, "driver": None}, ("without CUDA", "reinstall")),
    ],
)
def test_why_warp_cannot_use_a_card(warp, words, monkeypatch):
    imitate_warp(monkeypatch, **warp)
    assert all(word in str(kernels.obstacle(CARD)) for word in words)
    assert kernels.obstacle(CPU) is None
    imitate_warp(monkeypatch, driver=(13, 0), archs=[89])
    assert kernels.obstacle(CARD) is None


@pytest.mark.parametrize(
    ("options", "crystals"),
    [(("--scales-with", "n_edges"), 1), (("--d3",), 0), ((), 1), ((), 5)],
    ids=["scaler", "D3", "crystal", "probed crystals"],
)
def test_a_card_that_warp_lacks_stops_the_job_and_blames_no_structure(
    options, crystals, run, monkeypatch
):
    blind_warp(monkeypatch)
    done = run(*PLAIN, *options, images=[rattled("H2O"), *[copper()] * crystals])
    assert done.returncode == 2 and "warp-lang==1.17.0" in done.stderr
    assert "warning" not in done.stderr and not Path("in.relaxed.xyz").exists()


def test_a_job_that_needs_no_warp_runs_without_it(run, monkeypatch):
    blind_warp(monkeypatch)
    assert run(*PLAIN).returncode == 0
    assert ase.io.read("in.relaxed.xyz").get_potential_energy() < 0


def test_warp_follows_torch_onto_a_stream_of_the_callers(monkeypatch):
    imitate_warp(monkeypatch, driver=(13, 0), archs=[89])
    monkeypatch.setattr(kernels, "require", kernels.require.__wrapped__)
    monkeypatch.setattr(kernels.warp(), "ScopedStream", lambda stream: stream)
    monkeypatch.setattr(torch.cuda, "default_stream", lambda _: "default")
    for current, expected in (("default", None), ("side", "side")):
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _, current=current: current)
        monkeypatch.setattr(kernels.warp(), "stream_from_torch", torch.cuda.current_stream)
        assert kernels.on(CARD) == expected
