"""The inputs and logs of other programs, with everything that they state about a molecule.

ASE reads most of them too, but passes over constraints, isotopes, units and further geometries.
"""
