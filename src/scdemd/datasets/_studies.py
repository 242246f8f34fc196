"""Simulated studies as they leave the laboratory: raw measurements, and a clinical table apart from them."""

from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.special import softmax

from ._simulated import _cells, _sample_names

_SHARES = {"CD4 T": 0.33, "CD8 T": 0.22, "B": 0.1, "NK": 0.1, "Monocyte": 0.2, "Dendritic": 0.05}
_LINEAGE = {
    "CD4 T": ["CD3", "CD4"],
    "CD8 T": ["CD3", "CD8"],
    "B": ["CD19", "HLA-DR"],
    "NK": ["CD56"],
    "Monocyte": ["CD14", "HLA-DR"],
    "Dendritic": ["HLA-DR"],
}
_PANEL = ["CD3", "CD4", "CD8", "CD19", "CD56", "CD14", "HLA-DR", "Ki67", "PD1", "pSTAT5", "pERK"]


def _draw_cells(
    changes: np.ndarray, cells_per_sample: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's sample and type, given the samples' log changes in the types' abundance."""
    sizes = np.ceil(cells_per_sample * rng.lognormal(0, 0.3, len(changes))).astype(int)
    counts = rng.multinomial(sizes, softmax(np.log(list(_SHARES.values())) + changes, axis=1))
    samples, types = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(_SHARES))
    return samples, types


def simulated_study(
    n_samples: int = 40, cells_per_sample: int = 400, *, rng: int | np.random.Generator | None = 0
) -> tuple[AnnData, pd.DataFrame]:
    """Simulate the raw counts of a study of response to therapy, with one blood sample per patient.

    Responders differ in two ways: they have about twice the B cells, and their monocytes express more of
    the genes `IFN-1` to `IFN-20`. Both vary between patients. The site scales every gene, and goes with the
    response: two thirds of the patients of site A respond, and one third of site B. Age has no effect. One
    cell in 25 is dying, with few counts and many of them from the genes `MT-1` to `MT-10`.

    Parameters
    ----------
    n_samples
        Number of patients.
    cells_per_sample
        The median number of cells in a sample.
    rng
        Seed or generator.

    Returns
    -------
    An AnnData with sparse counts of 500 made-up genes in `X`, and `sample` and `cell_type` in `obs`; and a
    table with a row per sample, and the columns `response`, `site` and `age`.

    Examples
    --------
    >>> import scdemd
    >>> adata, clinical = scdemd.datasets.simulated_study(12, 100)
    >>> scdemd.pp.add_sample_data(adata, clinical, "sample")
    >>> list(adata.obs)
    ['sample', 'cell_type', 'response', 'site', 'age']
    """
    if not (n_samples >= 1 and cells_per_sample >= 1):
        raise ValueError("Ask for at least one sample, and one cell per sample.")
    rng = np.random.default_rng(rng)
    names, order = list(_SHARES), np.arange(n_samples)
    responds, site = order % 2 == 0, np.array([0, 1, 0, 1, 1, 0])[order % 6]
    changes = rng.normal(0, 0.3, (n_samples, len(names)))
    changes[:, names.index("B")] += np.log(2) * responds
    samples, types = _draw_cells(changes, cells_per_sample, rng)

    families = {"MT": 10, "IFN": 20, "GENE": 470}
    genes = [f"{family}-{i + 1}" for family, size in families.items() for i in range(size)]
    family = np.repeat(list(families), list(families.values()))
    ordinary = family == "GENE"
    # Log expression sums the gene's level, the type's markers, the site, the patient and the cell's state.
    level = np.where(ordinary, rng.normal(0, 1, len(genes)), 0.5)
    markers = 2.0 * (rng.random((len(names), len(genes))) < 0.06) * ordinary
    of_sample = rng.normal(0, 0.2, (2, len(genes)))[site] + rng.normal(0, 0.05, (n_samples, len(genes)))
    states = rng.normal(0, 0.12, (5, len(genes)))
    logs = level + markers[types] + of_sample[samples] + rng.standard_normal((len(types), 5)) @ states
    interferon = rng.normal(0.7 * responds, 0.3)[samples] + rng.normal(0, 0.3, len(types))
    logs[:, family == "IFN"] += (interferon * (types == names.index("Monocyte")))[:, None]
    dying = rng.random(len(types)) < 0.04
    logs[np.ix_(dying, family == "MT")] += 3.5
    depth = rng.lognormal(np.log(np.where(dying, 400, 1500)), 0.3).astype(int)
    counts = rng.multinomial(depth, softmax(logs, axis=1))

    ids = pd.Index(_sample_names(n_samples), name="sample")
    obs = _cells(ids.to_frame(), samples).assign(cell_type=pd.Categorical.from_codes(types, names))
    clinical = {
        "response": np.where(responds, "responder", "non-responder"),
        "site": np.array(["A", "B"])[site],
        "age": rng.integers(35, 80, n_samples),
    }
    adata = AnnData(sparse.csr_matrix(counts, dtype=np.float32), obs=obs, var=pd.DataFrame(index=genes))
    return adata, pd.DataFrame(clinical, ids)


def simulated_cytometry(
    n_donors: int = 16, cells_per_sample: int = 1000, *, rng: int | np.random.Generator | None = 0
) -> tuple[AnnData, pd.DataFrame]:
    """Simulate raw mass cytometry of each donor's blood, unstimulated and stimulated, with survival times.

    Donors differ in composition and in the level of every marker. Stimulation raises pSTAT5 in CD4 T cells,
    and pERK in the B cells of the group `"control"` alone. About 1% of the cells, more in some donors than
    in others, are CD8 T cells high in Ki67 and PD1. The hazard of death rises with their share, and with age.

    Parameters
    ----------
    n_donors
        Number of donors, each with two samples.
    cells_per_sample
        The median number of cells in a sample.
    rng
        Seed or generator.

    Returns
    -------
    An AnnData with the intensities of 11 markers and a `Time` channel in `X`, and in `obs`: `sample`,
    `donor`, `condition` and `cell_type`; and a table with a row per donor, and the columns `group`
    (`"control"` or `"treated"`), `age`, `months` of follow-up and `died` (1, or 0 if censored).

    Examples
    --------
    >>> import scdemd
    >>> adata, clinical = scdemd.datasets.simulated_cytometry(6, 100)
    >>> scdemd.pp.add_sample_data(adata, clinical, "donor")
    >>> adata.obs["sample"].nunique(), len(clinical)
    (12, 6)
    """
    if not (n_donors >= 1 and cells_per_sample >= 1):
        raise ValueError("Ask for at least one donor, and one cell per sample.")
    rng = np.random.default_rng(rng)
    names = list(_SHARES)
    changes = rng.normal(0, 0.4, (n_donors, len(names)))
    samples, types = _draw_cells(np.repeat(changes, 2, axis=0), cells_per_sample, rng)
    donors, stimulated = np.divmod(samples, 2)
    treated, cell_type = np.arange(n_donors) % 2, np.array(names)[types]

    # Markers are drawn on the arcsinh scale, on which they are analysed.
    levels = 1.0 + 3 * np.array([np.isin(_PANEL, _LINEAGE[name]) for name in names])
    x = levels[types] + rng.normal(0, 0.15, (n_donors, len(_PANEL)))[donors]
    x += rng.normal(0, 0.03, (2 * n_donors, len(_PANEL)))[samples] + rng.normal(0, 0.4, x.shape)
    x[:, _PANEL.index("pSTAT5")] += 0.5 * stimulated * (cell_type == "CD4 T")
    x[:, _PANEL.index("pERK")] += 1.5 * stimulated * (cell_type == "B") * (1 - treated[donors])
    risk, age = rng.standard_normal(n_donors), rng.integers(35, 80, n_donors)
    cd8 = cell_type == "CD8 T"
    cd8_share = np.bincount(donors, cd8) / np.bincount(donors)
    dividing = cd8 & (rng.random(len(x)) * cd8_share[donors] < 0.008 * np.exp(0.8 * risk)[donors])
    x[np.ix_(dividing, np.isin(_PANEL, ["Ki67", "PD1"]))] += 2
    channels = np.column_stack([5 * np.sinh(x.clip(0)), rng.uniform(0, 600_000, len(x))])

    death = rng.exponential(40 * np.exp(-1.2 * risk - 0.03 * (age - 57)))
    last_visit = rng.uniform(24, 72, n_donors)
    ids = pd.Index(["D" + name[1:] for name in _sample_names(n_donors)], name="donor")
    conditions = ["unstimulated", "stimulated"]
    design = pd.MultiIndex.from_product([ids, conditions], names=["donor", "condition"]).to_frame(index=False)
    design.insert(0, "sample", design["donor"] + "_" + design["condition"])
    obs = _cells(design, samples).assign(cell_type=pd.Categorical.from_codes(types, names))
    obs["condition"] = obs["condition"].cat.reorder_categories(conditions)
    clinical = {
        "group": np.array(["control", "treated"])[treated],
        "age": age,
        "months": np.ceil(10 * np.minimum(death, last_visit)) / 10,
        "died": (death <= last_visit).astype(int),
    }
    adata = AnnData(channels.astype(np.float32), obs=obs, var=pd.DataFrame(index=[*_PANEL, "Time"]))
    return adata, pd.DataFrame(clinical, ids)
