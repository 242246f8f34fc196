"""The graph of cells: neighbour search, kernels, the random walk and a hierarchy of groups."""

from .anchors import anchor
from .hierarchy import Hierarchy, build_hierarchy
from .kernels import cell_graph, compact, gaussian_kernel, pad_graph, subgraph, symmetric
from .kmeans import Clusters, closest, fit_centres, kmeans
from .neighbors import Neighbors, nearest_in, nearest_neighbors, search_clusters
from .overlap import mixing, separate_sets
from .walk import Walk, diameter, random_walk

__all__ = [
    "Clusters",
    "Hierarchy",
    "Neighbors",
    "Walk",
    "anchor",
    "build_hierarchy",
    "cell_graph",
    "closest",
    "compact",
    "diameter",
    "fit_centres",
    "gaussian_kernel",
    "kmeans",
    "mixing",
    "nearest_in",
    "nearest_neighbors",
    "pad_graph",
    "random_walk",
    "search_clusters",
    "separate_sets",
    "subgraph",
    "symmetric",
]
