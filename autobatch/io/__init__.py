"""Readers, writers and the journal. Imports no torch."""
