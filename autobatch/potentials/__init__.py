"""Energies and forces for a batch: ORB, D3, SevenNet, xTB and any ASE calculator."""
