"""The checks and warnings that the tools of transport on a manifold share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, get_args

from .. import _inputs, _transport

if TYPE_CHECKING:
    from collections.abc import Collection

    import numpy as np


def check_method(params: dict[str, Any], solvers: Collection[str]) -> None:
    """Check the options of the manifold and of the solver among a tool's parameters."""
    manifold, solver = params["manifold"], params["solver"]
    _inputs.check_choice("manifold", manifold, get_args(_transport.ManifoldName))
    _inputs.check_choice("solver", solver, solvers)
    _inputs.check_count("n_neighbors", params["n_neighbors"], 4 if manifold in ("ltsa", "lle") else 2, 200)
    if params["n_landmarks"] is not None:
        _inputs.check_count("n_landmarks", params["n_landmarks"], 10, _transport.MAX_LANDMARKS)
    if params["n_comps"] is not None:
        _inputs.check_count("n_comps", params["n_comps"], 1, 100)
    if params["diffusion_time"] is not None:
        _inputs.check_range("diffusion_time", params["diffusion_time"], 0, 1e9, above=True)
    if params["epsilon"] is not None:
        _inputs.check_range("epsilon", params["epsilon"], 0, 100, above=True)
    for name, applies, choice in (
        ("n_comps", manifold != "euclidean", "manifold"),
        ("diffusion_time", manifold == "diffusion", "manifold"),
        ("epsilon", solver in ("sinkhorn", "unbalanced"), "solver"),
    ):
        if params[name] is not None and not applies:
            raise ValueError(f"`{name}` has no meaning with {choice}={params[choice]!r}. Leave it out.")


def check_not_overwritten(use_rep: str, *written: str) -> None:
    """Refuse to replace the coordinates that a result is computed from."""
    if use_rep in written:
        raise ValueError(
            f"The result would overwrite its own input, {use_rep!r}. Choose another `key_added`."
        )


def warn_if_unsupported(ids: np.ndarray, adaptation: _transport.Adaptation) -> None:
    """Name the batches that an adaptation left where they are."""
    if adaptation.unsupported.any():
        _inputs.warn(
            f"The batches {_inputs.quoted(ids[adaptation.unsupported])} were not moved: they lie far "
            "from the reference, and no part of it has their shape, so they seem to hold other cells. Add a "
            "batch that shares populations with both. To lay them on the reference regardless, adapt with "
            "solver='exact'."
        )
