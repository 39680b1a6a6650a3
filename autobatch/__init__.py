"""Relax molecular conformers in batches."""
