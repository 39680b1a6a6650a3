"""Every caution that can stand in `relax_flags`, by what sets it."""

# The readers.
CONVERTED = "converted_units"
"""Its coordinates were in a unit other than Å."""
UNFINISHED = "unfinished_input"
"""A step from the log of a job that was killed or did not converge."""
ASYMMETRIC_UNIT = "asymmetric_unit"
"""A part of a crystal's cell, which is taken for a molecule."""

# The checks of the input.
LOOKS_LIKE_BOHR = "looks_like_bohr"
MISSING_HYDROGENS = "missing_hydrogens"
"""Only of a geometry that is asked for as it is. Any other is rejected."""
CHARGE_IGNORED = "charge_ignored"
PERIODIC_ON_MOLECULAR = "periodic_on_molecular_model"
SPIN_UNPOLARISED, F_IN_CORE = "spin_unpolarised", "f_in_core"
"""Limits of a model that touch all conformers of a molecule alike."""

# The optimiser.
SADDLE = "saddle"
CURVATURE_UNKNOWN = "curvature_unknown"
IMAGINARY = "slightly_imaginary"
FREQUENCIES_UNCERTAIN = "frequencies_uncertain"
CELL_FIXED = "cell_fixed"
"""A slab or wire in a run that relaxes cells."""

# The comparison of a result with its input.
BONDS_CHANGED, SEPARATED, STEREO_CHANGED = "bonds_changed", "separated", "stereo_changed"
CHANGES_UNKNOWN = "changes_unknown"
"""The comparison itself failed."""
CHANGED = frozenset((BONDS_CHANGED, SEPARATED, STEREO_CHANGED, CHANGES_UNKNOWN))
DIHEDRAL_UNDEFINED, IMAGE_CHANGED = "dihedral_undefined", "nearest_image_changed"
"""A constrained coordinate no longer means what it meant at the start."""

# A search.
STEREO_ENUMERATED = "stereo_enumerated"
"""One of the stereoisomers that a SMILES or drawing left open."""
OTHER_STEREOISOMERS = "other_stereoisomers"
"""Its input stands for isomers that were not sought."""
SEARCH_INCOMPLETE = "search_incomplete"

# A scan.
SCAN_JUMP = "scan_jump"
"""The next point lies in another valley."""
OUT_OF_REACH = "out_of_reach"
"""A ring cannot take the value."""
