"""The graph of cells: neighbour search, kernels, the random walk and a hierarchy of groups."""

from .anchors import anchor
from .hierarchy import Hierarchy, build_hierarchy
from .kernels import compact, decay_kernel, gaussian_kernel, pad_graph, subgraph, symmetric
from .lists import Lists, closest, kmeans
from .neighbors import Neighbors, make_lists, nearest_in, nearest_neighbors
from .overlap import mixing, separate_sets
from .walk import Walk, diameter, random_walk

__all__ = [
    "Hierarchy",
    "Lists",
    "Neighbors",
    "Walk",
    "anchor",
    "build_hierarchy",
    "closest",
    "compact",
    "decay_kernel",
    "diameter",
    "gaussian_kernel",
    "kmeans",
    "make_lists",
    "mixing",
    "nearest_in",
    "nearest_neighbors",
    "pad_graph",
    "random_walk",
    "separate_sets",
    "subgraph",
    "symmetric",
]
