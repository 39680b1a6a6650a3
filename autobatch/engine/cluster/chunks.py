"""How much work a worker gets at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

from autobatch.batching.kinds import Candidate
from autobatch.engine.protocol import WAIT, Wait

type Chunk = list[Candidate]

SECONDS = 20.0
"""A chunk holds so much work, which is what a killed worker loses."""
BATCHES = 20
"""A chunk for a card holds so many, since its last few structures leave the card nearly idle."""
MAX_CHUNK_ATOMS = 1_000_000
"""It bounds the client's memory."""
GROWTH = 8


@dataclass
class Chunker:
    """Chunks start small, grow with what the workers prove able to do, and shrink towards the
    end, so that all finish together."""

    cost_left: float
    _wanted: float = 0.0
    _batch: float = 0.0

    def learn(self, cost: float, seconds: float, batch: float) -> None:
        self._batch = max(self._batch, batch)
        # A chunk of one may have been an easy one.
        self._wanted = min(cost * SECONDS / max(seconds, 1e-6), GROWTH * max(cost, self._wanted))

    def size(self, workers: int) -> float:
        fair = self.cost_left / max(workers, 1)
        usual = max(self._wanted, BATCHES * self._batch)
        return max(min(usual, fair / 2), min(self._batch, fair))

    def take(self, work: Iterator[Candidate | Wait], workers: int) -> Chunk:
        """Take at least one start, if any is ready."""
        chunk, room, atoms = [], self.size(workers), 0
        while (candidate := next(work, WAIT)) is not WAIT:
            chunk.append(candidate)
            structure, cost = candidate.structure, candidate.cost
            room, atoms = room - cost, atoms + max(len(structure), 10)
            self.cost_left -= cost
            if room < cost / 2 or atoms >= MAX_CHUNK_ATOMS:
                break
        return chunk
