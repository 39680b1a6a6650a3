"""Batched L-BFGS that is told energies and forces and answers with positions."""

from autobatch.optimize.optimizer import Optimizer, bytes_needed

__all__ = ["Optimizer", "bytes_needed"]
