"""Energies and forces for a batch: networks, xTB and ASE's calculators, with D3 and a solvent."""
