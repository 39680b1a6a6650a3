"""How a cluster's client cuts its work."""

from samples import conformers, structures

from autobatch.batching.kinds import Candidate
from autobatch.core.start import Start
from autobatch.engine.cluster import client
from autobatch.engine.cluster.client import Chunker


def test_chunks_grow_to_fill_a_card_and_shrink_towards_the_end():
    (structure,) = structures(conformers(1))
    work, chunker, sizes = iter([Candidate(Start(structure), 1.0)] * 100_000), Chunker(100_000), []
    while chunk := chunker.take(work, workers=4):
        sizes.append(len(chunk))
        chunker.learn(len(chunk), seconds=len(chunk) / 50, batch=200)
    assert (sum(sizes), sizes[0], sizes[1]) == (100_000, 1, client.CHUNK_BATCHES * 200)
    assert sizes[1:] == sorted(sizes[1:], reverse=True)
    assert max(sizes[-4:]) < 10
