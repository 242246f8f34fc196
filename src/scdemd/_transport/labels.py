"""Labels carried from a reference to adapted cells."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from .._graph import nearest_in

#: scanpy's neighbourhood size, which `scanpy.tl.ingest` also votes with.
_VOTERS = 15


def transfer_labels(
    x: np.ndarray, known: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in the codes that are -1 by a vote of the nearest known. Return codes and shares of the vote."""
    codes, shares = known.copy(), np.ones(len(x))
    voters, asking = np.flatnonzero(known >= 0), np.flatnonzero(known < 0)
    # A label needs a majority of the voters to win, so a small reference has fewer of them.
    votes = known[voters][nearest_in(x[voters], x[asking], min(_VOTERS, 1 + len(voters) // 10), rng).indices]
    rows = np.repeat(np.arange(len(asking)), votes.shape[1])
    tally = sparse.csr_array((np.ones(votes.size, np.int32), (rows, votes.ravel())))
    support = tally[rows, votes.ravel()].reshape(votes.shape)
    codes[asking] = votes[np.arange(len(asking)), support.argmax(axis=1)]  # ties go to the nearest voter
    shares[asking] = support.max(axis=1) / votes.shape[1]
    return codes, shares
