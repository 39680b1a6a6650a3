"""From one conformer to a neighbour: turned bonds, inverted amines and bent rings."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from autobatch.chem.geometry.dihedrals import dihedrals, rotated
from autobatch.core.structures import Bools, Floats
from autobatch.studies.search.flexibility import Flexibility, Rotor
from autobatch.studies.search.force_field import Restraint

CHANGES = (0.5, 0.35, 0.15)
"""How often a move makes one, two and three."""
FLIP, INVERSION = 0.5, 0.7
"""How often an amide or an amine is chosen, beside an ordinary bond."""
ANY_ANGLE = 0.2
"""How often a bond turns at random, and not to where its next well should be."""
FOLD, TRIES, HYDROGEN_BOND = 0.25, 12, 1.9
"""How often a move closes a hydrogen bond, the turns that it tries, and the length in Å."""
SMALL_RING, LONGEST_CRANK = 7, 5
SLID, GRID = np.radians(25), np.radians(20)
OFF_SADDLE = np.radians(20)
PYRAMID = 0.3
"""Å by which a radical's carbon is pushed out of its plane."""


@dataclass
class Move:
    positions: Floats
    turned: list[Rotor] = field(default_factory=list)
    pulls: list[Restraint] = field(default_factory=list)
    """What a force field is still to bring about."""

    def turn(self, rotor: Rotor, angle: float) -> None:
        _, near, far, _ = rotor.atoms
        self.rotate(rotor.side, near, self.positions[far] - self.positions[near], angle)

    def rotate(self, atoms: Bools, pivot: int, axis: Floats, angle: float) -> None:
        self.positions[atoms] = rotated(self.positions[atoms], self.positions[pivot], axis, angle)

    def angle(self, atoms: tuple[int, ...]) -> float:
        return float(dihedrals(self.positions, np.array([atoms]))[0])


type Mover = Callable[[Flexibility, Floats, np.random.Generator], Move]


def followed(flexibility: Flexibility, start: Floats, end: Floats) -> Floats:
    """Return the start, with the bonds that slid far on the way turned to about where they ended.

    The end itself would carry the potential's rounding, which depends on the batch, into moves.
    """
    move = Move(start.copy())
    for rotor in flexibility.rotors:
        slide = math.remainder(Move(end).angle(rotor.atoms) - move.angle(rotor.atoms), math.tau)
        if abs(slide) > SLID:
            move.turn(rotor, GRID * round(slide / GRID))
    return move.positions


def with_methyls_turned(flexibility: Flexibility, positions: Floats) -> Floats:
    """Turn the methyl groups off any top of a barrier, where no force would turn them."""
    move, is_hydrogen = Move(positions.copy()), flexibility.numbers == 1
    for centre, around in enumerate(flexibility.bonds.neighbours):
        stems = [atom for atom in around if not is_hydrogen[atom]]
        if len(around) == 4 and len(stems) == 1:
            top = flexibility.bonds.beyond(stems, centre)
            move.rotate(top, centre, positions[centre] - positions[stems[0]], OFF_SADDLE)
    return move.positions


def pyramids(flexibility: Flexibility, positions: Floats) -> list[Floats]:
    """Bend the radicals, which a force field leaves flat, to one side and to the other."""
    push = np.zeros_like(positions)
    for centre in flexibility.radicals:
        first, *others = positions[flexibility.bonds.neighbours[centre]]
        normal = np.cross(*(others - first))
        push[centre] = PYRAMID * normal / np.linalg.norm(normal)
    return [positions + push, positions - push] if flexibility.radicals else [positions]


def random_move(flexibility: Flexibility, positions: Floats, random: np.random.Generator) -> Move:
    if random.random() < FOLD and (fold := _fold(flexibility, positions, random)):
        return fold
    rotors, amines, rings = flexibility.rotors, flexibility.amines, flexibility.rings
    places = [*rotors, *amines, *(ring for ring in rings for _ in range(len(ring) // 3))]
    odds = np.ones(len(places))
    odds[: len(rotors)] = [FLIP if rotor.period == 1 else 1 for rotor in rotors]
    odds[len(rotors) : len(rotors) + len(amines)] = INVERSION
    count = min(1 + random.choice(len(CHANGES), p=CHANGES), len(places))
    move = Move(positions.copy())
    for k in random.choice(len(places), count, replace=False, p=odds / odds.sum()) if count else ():
        if k < len(rotors):
            move.turn(rotors[k], _turn_of(rotors[k], random))
            move.turned.append(rotors[k])
        elif k < len(rotors) + len(amines):
            _invert(flexibility, move, *amines[k - len(rotors)])
        else:
            _bend(flexibility, move, np.roll(places[k], random.integers(len(places[k]))), random)
    return move


def pseudorotation(
    flexibility: Flexibility, positions: Floats, random: np.random.Generator
) -> Move:
    """Give each bond of a ring the dihedral of one further round, in either direction and hand."""
    ring = flexibility.rings[random.integers(len(flexibility.rings))]
    torsions, (direction, hand) = _torsions_of(list(ring)), random.choice([-1, 1], 2)
    angles = np.roll(dihedrals(positions, np.array(torsions)), random.integers(len(ring)))
    return Move(positions, pulls=list(map(Restraint, torsions, hand * angles[::direction])))


def _torsions_of(ring: list[int]) -> list[tuple[int, ...]]:
    return [tuple((ring + ring)[k : k + 4]) for k in range(len(ring))]


def _fold(flexibility: Flexibility, positions: Floats, random: np.random.Generator) -> Move | None:
    """Turn the bonds between a hydrogen and an acceptor until they are near, and pull the rest.

    Few random turns would close a long loop, though its hydrogen bond may make it the lowest.
    """

    def gap(geometry: Floats) -> float:
        return float(np.linalg.norm(geometry[hydrogen] - geometry[acceptor]))

    if not len(pairs := flexibility.hydrogen_bonds):
        return None
    hydrogen, acceptor = pairs[random.integers(len(pairs))].tolist()
    between = [r for r in flexibility.rotors if r.side[hydrogen] != r.side[acceptor]]
    between = [rotor for rotor in between if rotor.period > 1 or random.random() < 0.15]
    if gap(positions) < HYDROGEN_BOND + 0.5 or not (between or flexibility.rings):
        return None
    move = Move(positions.copy(), pulls=[Restraint((hydrogen, acceptor), HYDROGEN_BOND)])
    for k in random.integers(len(between), size=TRIES) if between else ():
        turned = Move(move.positions.copy())
        turned.turn(between[k], _turn_of(between[k], random))
        if HYDROGEN_BOND - 0.5 < gap(turned.positions) < gap(move.positions):
            move.positions = turned.positions
    return move


def _turn_of(rotor: Rotor, random: np.random.Generator) -> float:
    if rotor.period == 1:
        return np.pi
    if random.random() < (2 * ANY_ANGLE if rotor.period == 2 else ANY_ANGLE):
        return random.uniform(np.pi / 4, 7 * np.pi / 4)
    well = 2 * np.pi * random.integers(1, rotor.period) / rotor.period
    return float(well + random.normal(0, 0.1))


def _invert(flexibility: Flexibility, move: Move, nitrogen: int, swinging: int) -> None:
    """Swing one substituent through the plane of the other two."""
    first, second = (atom for atom in flexibility.bonds.neighbours[nitrogen] if atom != swinging)
    one, other, arm = move.positions[[first, second, swinging]] - move.positions[nitrogen]
    normal = np.cross(one, other)
    rise = np.arcsin(np.clip(arm @ normal / np.linalg.norm(arm) / np.linalg.norm(normal), -1, 1))
    branch = flexibility.bonds.beyond([nitrogen], swinging)
    move.rotate(branch, nitrogen, np.cross(normal, arm), 2 * rise)


def _bend(
    flexibility: Flexibility, move: Move, cycle: np.ndarray, random: np.random.Generator
) -> None:
    """Change the shape of a ring at the first atoms of the cycle."""
    ring, kind = cycle.tolist(), random.random()
    torsions, small = _torsions_of(ring), len(ring) <= SMALL_RING
    if kind < 0.5 and _crank(flexibility, move, ring, random):
        return
    if small and kind < 0.75:
        move.pulls += [Restraint(atoms, -move.angle(atoms)) for atoms in torsions]
        return
    now = move.angle(torsions[0])
    if small:
        size = random.uniform(0.5, 1.4)
        target = size * (-np.sign(now) if abs(now) > 0.3 else random.choice([-1, 1]))
    else:
        target = now + random.choice([-1, 1]) * random.uniform(np.pi / 2, np.pi * 0.95)
    move.pulls.append(Restraint(torsions[0], target))


def _crank(
    flexibility: Flexibility, move: Move, ring: list[int], random: np.random.Generator
) -> bool:
    """Turn a piece of the ring about the line between its ends, unless other rings hold it."""
    length = random.integers(1, min(LONGEST_CRANK, (len(ring) - 2) // 2) + 1)
    first, last, rest = ring[0], ring[length + 1], ring[length + 2 :]
    piece = flexibility.bonds.beyond([first, last], ring[1])
    if piece[rest].any():
        return False
    if len(ring) <= SMALL_RING:  # to the other side of the ring's plane
        points = [move.positions[rest].mean(axis=0), *move.positions[[first, last, ring[1]]]]
        fold = float(dihedrals(np.array(points), np.arange(4)[None])[0])
        angle = -2 * (fold % (2 * np.pi) - np.pi)
        angle = np.copysign(max(abs(angle), 0.7), angle)
    else:
        angle = random.choice([-1, 1]) * random.uniform(np.pi / 3, np.pi)
    axis = move.positions[last] - move.positions[first]
    move.rotate(piece, first, axis, angle)
    for pivot in first, last:  # their substituents go half the way
        for atom in set(flexibility.bonds.neighbours[pivot]) - set(ring):
            branch = flexibility.bonds.beyond([pivot], atom)
            if not branch[ring].any():
                move.rotate(branch, pivot, axis, angle / 2)
    return True
