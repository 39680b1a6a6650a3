"""PDB files, and AutoDock's PDBQT."""
