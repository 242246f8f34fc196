"""Runs of identical cells, which must neither fill their neighbourhoods nor hang on a few of their own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._parallel import ranges, thread_map


@dataclass(frozen=True)
class Copies:
    """The runs of more than `limit` identical points. The first `limit` of each stand for it in a search.

    Otherwise a run would fill the neighbourhoods in and around it, and be cut off from its manifold.
    """

    limit: int
    #: The runs' points, run by run, and for each where its run starts in this list and how long it is.
    members: np.ndarray
    start: np.ndarray
    length: np.ndarray
    #: Each point's place in `members`, or -1.
    place: np.ndarray

    @classmethod
    def among(cls, x: np.ndarray, k: int) -> Copies:
        """Find the runs that would take more than a third of `k` neighbours."""
        limit = max(2, k // 3)
        mixer = np.random.default_rng(0).integers(1, 2**63, x.shape[1], np.uint64) | np.uint64(1)
        # Adding zero turns -0.0 into 0.0.
        parts = thread_map(lambda rows: (x[rows] + 0).view(np.uint32) @ mixer, ranges(len(x), 4096))
        ordered = np.sort(hashes := np.concatenate(parts))
        members = np.flatnonzero(
            np.isin(hashes, np.unique(ordered[limit:][ordered[limit:] == ordered[:-limit]]))
        )
        members = members[np.argsort(hashes[members], kind="stable")]
        _, start, length = np.unique(hashes[members], return_index=True, return_counts=True)
        place = np.full(len(x), -1, np.int32)
        place[members] = np.arange(len(members))
        return cls(limit, members, np.repeat(start, length), np.repeat(length, length), place)

    @property
    def stand_ins(self) -> np.ndarray:
        """For each point, itself if it can be found, and else a copy that can."""
        out = np.arange(len(self.place), dtype=np.int32)
        out[self.members] = self.members[
            self.start + (np.arange(len(self.members)) - self.start) % self.limit
        ]
        return out

    def spread(self, sources: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> None:
        """Redirect, in place, edges that lead to a run's stand-ins to random points of that run.

        Hubs with thousands of edges would freeze the walk. Each stand-in draws from its own part of the
        run, counted from the source, so no edge is doubled and none becomes a loop.
        """
        if not len(self.members):
            return
        edges = np.nonzero(self.place[targets] >= 0)
        place, origin = self.place[targets[edges]], self.place[np.broadcast_to(sources, targets.shape)[edges]]
        start, length = self.start[place], self.length[place]
        origin = np.where((origin >= start) & (origin < start + length), origin - start, 0)
        low, high = (1 + (place - start + end) * (length - 1) // self.limit for end in (0, 1))
        targets[edges] = self.members[start + (origin + rng.integers(low, high)) % length]
