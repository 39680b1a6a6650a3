"""Hessians, normal modes and the signs of a saddle."""
