"""Batched L-BFGS that is told energies and forces and answers with positions."""

from autobatch.optimize.layout import state_bytes
from autobatch.optimize.optimizer import Optimizer

__all__ = ["Optimizer", "state_bytes"]
