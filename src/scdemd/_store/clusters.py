"""How clusters of samples are laid out in a result, and in `obs`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from .._stats.clusters import Clustering

if TYPE_CHECKING:
    import numpy as np

    from .._stats.clusters import Evidence
    from .._stats.prediction_features import Profiles
    from .reader import Cohort
    from .results import Result


def pack_clustering(clustering: Clustering, evidence: Evidence) -> dict[str, Any]:
    """Return the entries `model` and `tried`."""
    model = {
        "weights": clustering.weights,
        "intercept": clustering.intercept,
        "centres": clustering.centres,
        "noise": clustering.noise,
    }
    tried = {"n_clusters": evidence.n_clusters, "separation": evidence.separation, "pval": evidence.pval}
    return {"model": model, "tried": tried}


def load_clustering(result: Result) -> Clustering:
    """Return the model that `pack_clustering` stored."""
    model = result["model"]
    return Clustering(dict(model["weights"]), model["intercept"], model["centres"], model["noise"])


def pack_members(
    clustering: Clustering, cohort: Cohort, profiles: Profiles, key: str, rng: np.random.Generator
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Assign a cohort's samples, and return the result's entries and the columns of `obs`."""
    codes, stability = clustering.assign(profiles, rng)
    names = [str(at) for at in range(clustering.centres.shape[1])]
    obs = {
        key: cohort.to_obs(pd.Categorical.from_codes(codes, names)),
        f"{key}_stability": cohort.to_obs(stability),
    }
    entries = {"samples": cohort.ids, "n_clusters": len(names), "clusters": codes, "stability": stability}
    return entries | {"source": cohort.signature()}, obs
