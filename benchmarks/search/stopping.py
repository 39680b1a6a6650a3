"""What giving up early saves and loses, and how true the estimate of completeness is.

python -m benchmarks.search.stopping [NAME ...]

The starts of a search at the default effort are relaxed again, all to the end. A thorough search
with another seed, and every conformer that any of these finds, stand for the whole population.
"""

import sys

import ase.io

import autobatch
from benchmarks.search import crest
from benchmarks.search.logged import FOLDER, XTB, search
from benchmarks.search.matching import Minimum, distinct, share_found

MOLECULES = crest.MOLECULES | {
    "ibuprofen": "CC(C)Cc1ccc([C@H](C)C(=O)O)cc1",
    "WG01": "N[C@@H](Cc1c[nH]c2ccccc12)C(=O)NCC(=O)O",
}


def measure(name: str) -> None:
    runs = {
        effort: search(
            MOLECULES[name], FOLDER / f"{name}-{effort}.xyz", XTB, effort=effort, seed=seed
        )[0]
        for effort, seed in (("quick", 1), ("normal", 0), ("thorough", 2))
    }
    found = {effort: list(map(Minimum.of, results)) for effort, results in runs.items()}
    starts = ase.io.read(FOLDER / f"{name}-normal.starts.xyz", ":")
    whole = list(autobatch.relax(starts, **XTB))
    ends = distinct(
        Minimum.of(a)
        for a in whole
        if a.info["relax_status"] == "converged" and "relax_flags" not in a.info
    )
    spent, full = (
        runs["normal"][0].info["relax_total_evaluations"],
        sum(a.info["relax_evaluations"] for a in whole),
    )
    print(
        f"{name}: giving up takes {spent} evaluations in place of {full}, saves "
        f"{1 - spent / full:.0%}, and loses {1 - share_found(found['normal'], ends):.1%}"
    )
    known = distinct([*ends, *(minimum for each in found.values() for minimum in each)])
    for effort, (first, *_) in runs.items():
        print(
            f"  {effort:8} {first.info['relax_total_evaluations']:5} evaluations, estimated "
            f"{first.info['relax_completeness']:.1%}, "
            f"found {share_found(found[effort], known):.1%}",
            flush=True,
        )


if __name__ == "__main__":
    for each in sys.argv[1:] or MOLECULES:
        measure(each)
