"""The fast code through the real `torch.compile`, for the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import CPU, SMALL_ORB, batch_of, conformers, copper
from torch._dynamo.utils import counters

from autobatch.core.settings import Settings
from autobatch.device.meter import Meter
from autobatch.potentials.loading import GraphPotential
from autobatch.potentials.models import choose_model
from autobatch.potentials.orb import message_passing
from autobatch.potentials.orb.checkpoint import OrbCheckpoint
from autobatch.potentials.orb.fast import FastOrb
from autobatch.potentials.orb.message_passing import Products


@pytest.mark.filterwarnings("ignore")
def test_each_function_is_one_graph_for_every_batch_and_gives_the_same_forces(monkeypatch):
    # The one product that only a card has. It lies outside the compiled code.
    monkeypatch.setattr(message_passing, "_unrounded_product", lambda a, b: a.float() @ b.float())
    model = replace(choose_model(Settings(d3=False)), weights=SMALL_ORB)
    build = OrbCheckpoint.read(model), CPU, torch.float32, Products.FLOAT16
    eager, compiled = (
        GraphPotential(FastOrb(*build, compiled), model, Meter.on_host())
        for compiled in (False, True)
    )
    torch.compiler.reset()
    counters.clear()
    for images in (conformers(7), conformers(2), [copper(), *conformers(40)], conformers(1)):
        exact = eager(batch := batch_of(images))
        scale = 1 + exact.forces.abs().max()
        assert compiled(batch).largest_gap(exact) < 2e-5 * scale
        usual = eager(batch, rough=True).largest_gap(exact)
        assert 0 < compiled(batch, rough=True).largest_gap(exact) < 4 * usual
        assert compiled(batch, np.arange(len(batch)) < 2).largest_gap(exact) < 4 * usual
        assert counters["stats"]["unique_graphs"] == 4 * 2 and not counters["graph_break"]
