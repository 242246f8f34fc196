"""Labels carried from a reference to adapted cells."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from .._graph import nearest_in

#: scanpy's neighbourhood size, which `scanpy.tl.ingest` also votes with.
_VOTERS = 15
#: A vote counts in full where labels are at least this share as common as in the whole reference.
_TURNOUT = 0.5
#: The most neighbours among which that is counted, which bounds the memory.
_MOST_POLLED = 60


def transfer_labels(
    x: np.ndarray, labels: np.ndarray, reference: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Give all cells the vote of their nearest among the rows `reference` whose label is not -1.

    Return the labels, and the share of the vote that each has.
    """
    voters = reference[labels[reference] >= 0]
    codes, shares, asking = labels.copy(), np.ones(len(x)), np.delete(np.arange(len(x)), voters)
    # A label needs a majority of the voters to win, so a small reference has fewer of them.
    votes = labels[voters][nearest_in(x[voters], x[asking], min(_VOTERS, 1 + len(voters) // 10), rng).indices]
    rows = np.repeat(np.arange(len(asking)), votes.shape[1])
    tally = sparse.csr_array((np.ones(votes.size, np.int32), (rows, votes.ravel())))
    support = tally[rows, votes.ravel()].reshape(votes.shape)
    codes[asking] = votes[np.arange(len(asking)), support.argmax(axis=1)]  # ties go to the nearest voter
    shares[asking] = support.max(axis=1) / votes.shape[1]
    if (rate := len(voters) / len(reference)) < 1:
        # Beside a population that nobody labelled, the voters are far away and of another kind.
        near = nearest_in(x[reference], x[asking], min(round(_VOTERS / rate), _MOST_POLLED), rng).indices
        shares[asking] *= np.minimum((labels[reference] >= 0)[near].mean(axis=1) / (_TURNOUT * rate), 1)
    return codes, shares
