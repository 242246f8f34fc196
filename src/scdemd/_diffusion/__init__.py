"""Diffusion EMD on a graph: fit a model, embed measures, and compare the embeddings."""

from .coarse import Coarse
from .embedding import Embedding, embed
from .islands import Islands
from .model import Columns, Model, Options, embedding_width
from .nearest import search_embedding
from .operator import Diffusion
from .pairs import TypicalPair, distances
from .pipeline import Run, diffusion_emd, project
from .scales import Scales
from .shares import PROBES, Probes, choose_probes, shares
from .witness import witness

__all__ = [
    "PROBES",
    "Coarse",
    "Columns",
    "Diffusion",
    "Embedding",
    "Islands",
    "Model",
    "Options",
    "Probes",
    "Run",
    "Scales",
    "TypicalPair",
    "choose_probes",
    "diffusion_emd",
    "distances",
    "embed",
    "embedding_width",
    "project",
    "search_embedding",
    "shares",
    "witness",
]
