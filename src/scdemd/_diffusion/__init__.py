"""Diffusion EMD on a graph: fit a model, embed measures, and compare the embeddings."""

from .coarse import Coarse
from .embedding import Embedding, embed, noise_draws
from .model import Columns, Model, Options, embedding_width
from .nearest import search_embedding
from .operator import Diffusion
from .pairs import distances
from .pipeline import Run, diffusion_emd, project
from .scales import Scales
from .witness import witness

__all__ = [
    "Coarse",
    "Columns",
    "Diffusion",
    "Embedding",
    "Model",
    "Options",
    "Run",
    "Scales",
    "diffusion_emd",
    "distances",
    "embed",
    "embedding_width",
    "noise_draws",
    "project",
    "search_embedding",
    "witness",
]
