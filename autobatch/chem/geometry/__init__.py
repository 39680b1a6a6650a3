"""Measuring, comparing and building geometries."""
