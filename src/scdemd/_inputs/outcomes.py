"""A variable as an outcome to predict, and its covariates as a model's inputs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._stats.prediction_outcomes import LEAST_PER_FOLD, Categories, Quantity, Survival, donors_per_class
from .columns import as_text
from .messages import quoted

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._stats.prediction_outcomes import Outcome
    from .design import Variable
    from .variables import Term

#: To calibrate a model, a class needs one donor to learn from and one to hold out; to score it, one more.
_DONORS_TO_FIT, _DONORS_TO_SCORE = 2, 3


@dataclass(frozen=True)
class Encoding:
    """How a covariate enters a model: an indicator of each category, or a standardised quantity."""

    name: str
    #: None for a quantity.
    levels: np.ndarray | None
    #: Each column's mean over the samples that the model was fitted to, and a quantity's deviation.
    means: np.ndarray
    scale: float
    #: False for a batch by which the cells were adapted: it is adjusted for unasked, and so must not predict.
    predicts: bool

    @classmethod
    def of(cls, term: Term, rows: np.ndarray, *, predicts: bool) -> Encoding:
        """Return the encoding of a covariate that these samples have."""
        values = term.values[rows]
        if term.levels is None:
            return cls(term.name, None, values.mean(keepdims=True), values.std() or np.inf, predicts)
        present, counts = np.unique(values.astype(int), return_counts=True)
        levels = np.array([*map(as_text, term.levels[present])], object)
        return cls(term.name, levels, counts / len(rows), 1.0, predicts)

    def columns(self, term: Term) -> np.ndarray:
        """Return centred columns; NaN for a sample whose value is missing, or is a category never seen."""
        names = np.array([*map(as_text, term.values)], object)
        if term.levels is not None:
            names = np.array([*map(as_text, term.levels), None])[
                np.nan_to_num(term.values, nan=-1).astype(int)
            ]
        if self.levels is None:
            values = term.values[:, None] if term.levels is None else np.full((len(names), 1), np.nan)
        else:
            members = names[:, None] == self.levels
            values = np.where(members.any(axis=1, keepdims=True), members, np.nan)
        return (values - self.means) / self.scale


def covariate_columns(encodings: Sequence[Encoding], terms: Sequence[Term], n: int) -> np.ndarray:
    """Return the columns of all covariates. An unknown value counts as the average."""
    columns = (encoding.columns(term) for encoding, term in zip(encodings, terms, strict=True))
    return np.nan_to_num(np.hstack([np.empty((n, 0)), *columns]))


def nuisance_columns(encodings: Sequence[Encoding]) -> tuple[int, ...]:
    """Return those of the columns that must not predict."""
    predicts = [encoding.predicts for encoding in encodings for _ in encoding.means]
    return tuple(at for at, own in enumerate(predicts) if not own)


def read_outcome(variable: Variable, *, scored: bool) -> tuple[Outcome, np.ndarray | None]:
    """Return the outcome of the samples that have all values, and its categories. Refuse too few donors."""
    rows, term, least = variable.rows, variable.term, _DONORS_TO_SCORE if scored else _DONORS_TO_FIT
    where, donors = f"adata.obs[{variable.name!r}]", variable.donors[rows]
    units = f"donors (by {variable.donor_key!r})" if variable.donor_key else "samples"
    if variable.moderator is not None:
        raise ValueError(f"{variable.name!r} is an interaction, and no outcome to predict. Name one column.")
    if variable.events is None and len(np.unique(term.values[~np.isnan(term.values)])) == 2:
        term = variable.signed(None).term
    if term.levels is not None:
        present, codes = np.unique(term.values[rows].astype(int), return_inverse=True)
        levels = term.levels[present]
        if len(few := levels[donors_per_class(codes, donors, len(levels)) < least]):
            raise ValueError(
                f"{where} has fewer than {least} {units} with {quoted(few)}, too few to fold. "
                "Merge such a category with another, set it to NaN, or add samples."
            )
        return Categories(codes[:, None], len(levels)), levels
    if (n_donors := len(set(donors))) < 2 * LEAST_PER_FOLD:
        raise ValueError(
            f"{where} has a value in {n_donors} {units}, too few to fold. It needs {2 * LEAST_PER_FOLD}."
        )
    if variable.events is None:
        return Quantity(term.values[rows, None]), None
    events = variable.events[rows] == 1
    if (n_events := len(set(donors[events]))) < least:
        raise ValueError(
            f"{where} ends in an event in {n_events} {units}, too few to fold. It needs {least}."
        )
    return Survival(term.values[rows, None], events[:, None]), None
