"""Conformer search: where to start next, and when enough has been found."""
