"""Measurements, each beside its peer in one run. `make bench` runs them."""
