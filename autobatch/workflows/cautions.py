"""The warnings of a ranking: what it left out, and what makes it less than it seems."""

from collections import Counter
from collections.abc import Iterator, Sequence

from autobatch.core.errors import some
from autobatch.core.results import Status
from autobatch.ensemble.criteria import EVERY_FLAG, RankingCriteria
from autobatch.ensemble.ensembles import Ensemble
from autobatch.ensemble.ranking import LeftOut, Ranking
from autobatch.potentials.models import orders_spin_states

MAX_NAMED_GROUPS = 8


def omissions(left_out: LeftOut, criteria: RankingCriteria) -> Iterator[str]:
    if left_out.by_status:
        yield _listed(left_out.by_status)
    if left_out.flagged:
        yield (
            f"{left_out.flagged:,} flagged ({_listed(left_out.by_flag)}), "
            f"which --keep {','.join(sorted(left_out.by_flag))} would rank"
        )
    if left_out.without_key:
        yield f"{left_out.without_key:,} without the key {criteria.group_by!r} of --group-by"
    if left_out.without_gibbs:
        yield (
            f"{left_out.without_gibbs:,} without a free energy, which --thermo does not give to "
            "what is constrained or periodic"
        )


def cautions(ranking: Ranking) -> Iterator[str]:
    criteria, groups = ranking.criteria, ranking.groups
    yield from (f"left out {text}" for text in omissions(ranking.left_out, criteria))
    if ranking.kept_flags:
        yield f"ranked in spite of their flags: {_listed(ranking.kept_flags)}"
    for flag in sorted(criteria.keep - {EVERY_FLAG, *ranking.kept_flags}):
        yield f"--keep {flag} changed nothing: no ranked structure has that flag"
    if len(levels := sorted({group.level for group in groups})) > 1:
        yield f"{len(levels)} models are ranked apart from each other: {'; '.join(levels)}"
    for model in sorted({group.level.partition(",")[0] for group in groups if group.mixed_spins}):
        if not orders_spin_states(model):
            yield (
                f"different multiplicities are ranked against each other, but {model} has no spin "
                "polarisation and cannot tell which is lowest; compare spin states with DFT"
            )
    if criteria.group_by is not None:
        parts = Counter((group.label, group.level) for group in groups)
        if split := [label for (label, _), count in parts.items() if count > 1]:
            yield (
                f"{len(split):,} of the values of {criteria.group_by}, such as {split[0]!r}, cover "
                "several formulas, charges or periodicities, which are ranked apart"
            )
    if criteria.by_gibbs and any(group.imaginary for group in groups):
        yield "a slightly imaginary frequency counts as real in these free energies"
    if ranking.conventions.are_mixed:
        yield (
            f"the free energies of an earlier release, as in {ranking.conventions.earlier}, are "
            "not written, since they cannot be compared with the others, which have rotors"
        )
    if ranking.constrained:
        yield _on_constraints(ranking)
    yield from _on_stereoisomers(groups)
    yield from _on_false_minima(groups)
    if 0 < ranking.single_points < sum(group.found for group in groups):
        yield (
            f"{ranking.single_points:,} single points need not be minima, "
            "and are ranked and weighed with the relaxed structures"
        )
    if ranking.periodic:
        yield (
            f"{ranking.periodic:,} periodic: these count as duplicates only with the same cell "
            "and the same order of atoms"
        )


def _on_constraints(ranking: Ranking) -> str:
    text = f"{ranking.constrained:,} relaxed under constraints: these need not be minima"
    if unweighted := sum(group.unweighted for group in ranking.groups):
        return f"{text}, and {unweighted:,} get no weight since their group's constraints differ"
    return f"{text}, and are weighed against those under the same constraints"


def _on_stereoisomers(groups: Sequence[Ensemble]) -> Iterator[str]:
    for kind in sorted({kind for group in groups for kind in group.unrecognised}):
        yield (
            f"{_named([group for group in groups if kind in group.unrecognised])} may hold "
            f"stereoisomers that are not perceived ({kind}); they would be ranked as conformers, "
            "and merged if they are mirror images, which --keep-mirror-images prevents"
        )


def _on_false_minima(groups: Sequence[Ensemble]) -> Iterator[str]:
    if places := [f"rank {r} of group {group.number}" for group in groups for r in group.imaginary]:
        yield (
            f"{some(places, MAX_NAMED_GROUPS)}: the lowest frequency is slightly imaginary, so "
            "this may be no minimum, and its weight another conformer's; relax again with "
            "--config tight"
        )
    crowded = [group for group in groups if group.near_copies]
    if crowded and (pair := crowded[0].near_copies):
        low, high = pair
        yield (
            f"in {_named(crowded)}, some conformers are so alike that they may be one minimum "
            f"weighed twice, such as ranks {low} and {high} of group {crowded[0].number}; "
            "relax again with --config tight, or raise --rmsd-threshold and --energy-threshold"
        )


def _named(groups: Sequence[Ensemble]) -> str:
    numbers = [group.number for group in groups]
    return f"{'groups' if len(groups) > 1 else 'group'} {some(numbers, MAX_NAMED_GROUPS)}"


def _listed(counts: Counter[str] | Counter[Status]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
