"""A variable with its covariates and donors: the design of a test or a prediction over samples."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from .._stats import Design, martingale_residuals
from .columns import as_labels, column_names, without_placeholders
from .contrasts import read_events, signed
from .messages import quoted, warn
from .variables import Term, as_names, read_term

if TYPE_CHECKING:
    from anndata import AnnData

_DONOR_NAME = re.compile(r"(patient|donor|subject|individual|participant|mouse|animal)[ ._-]?(id)?", re.I)


@dataclass(frozen=True)
class Batches:
    """The columns by which cells were adapted, and each sample's batch; -1 if it shares none."""

    keys: list[str]
    codes: np.ndarray


class Annotated(Protocol):
    """Samples with annotations."""

    @property
    def adata(self) -> AnnData: ...
    @property
    def ids(self) -> np.ndarray: ...
    @property
    def batches(self) -> Batches | None: ...
    def column(self, name: str) -> pd.Series: ...
    def derived_columns(self) -> list[str]: ...


@dataclass(frozen=True)
class Variable:
    """What is asked about the samples. All arrays cover all of them."""

    name: str
    term: Term
    #: For an interaction, its second factor.
    moderator: Term | None
    #: For a censored time: 1 where the event was seen, 0 where it was not, and NaN.
    events: np.ndarray | None
    event_key: str | None
    covariates: list[Term]
    #: Each sample's donor, or -1. Without a key, each sample is its own.
    donors: np.ndarray
    donor_key: str | None

    @property
    def adjusted_for(self) -> list[str]:
        """The names of the covariates, as used."""
        return list(dict.fromkeys(term.name for term in self.covariates))

    @property
    def rows(self) -> np.ndarray:
        """The samples that have all values."""
        terms = [self.term, *filter(None, [self.moderator]), *self.covariates]
        values = [term.values for term in terms] + ([] if self.events is None else [self.events])
        return np.flatnonzero(~np.isnan(values).any(axis=0) & (self.donors >= 0))

    def signed(self, groups: Any) -> Variable:
        """Return the variable as one with a direction. `groups` chooses among the first factor's values."""
        if self.events is not None:
            if groups is not None:
                raise ValueError("A censored time has no groups. Leave out `groups` or `event_key`.")
            return replace(self, moderator=self.moderator and signed(self.moderator, None))
        return replace(
            self, term=signed(self.term, groups), moderator=self.moderator and signed(self.moderator, None)
        )

    @property
    def unit(self) -> str | None:
        """What a signed variable's effects are given per; None between two groups."""
        if self.term.levels is not None:
            return None
        return "step" if self.term.ordered and self.events is None else "s.d."

    def directions(self) -> list[str]:
        """Return what follows "more" for a positive and for a negative change of a signed variable."""

        def words(term: Term) -> list[str]:
            if term.levels is None:
                return [f"at {side} {term.name}" for side in ("higher", "lower")]
            # "True" or "1" says nothing without the column's name.
            is_bare = any(
                level in ("True", "False") or not level.strip("-.0123456789") for level in term.levels
            )
            return [f"in {f'{term.name} = ' * is_bare}{level}" for level in term.levels[::-1]]

        own = words(self.term) if self.events is None else ["with earlier events", "with later events"]
        return own if self.moderator is None else [f"{side}, {words(self.moderator)[0]}" for side in own]

    def describe(self, samples: Annotated) -> pd.DataFrame:
        """Return each sample's `value` of a signed variable; for an interaction, also of its `moderator`."""

        def shown(term: Term) -> Any:
            if term.levels is None:
                return samples.column(term.name).array if term.ordered else term.values
            return pd.Categorical.from_codes(np.nan_to_num(term.values, nan=-1).astype(int), term.levels)

        columns = {
            "value": shown(self.term),
            "moderator": self.moderator and shown(self.moderator),
            "event": self.events,
        }
        return pd.DataFrame({name: values for name, values in columns.items() if values is not None})


def _find_donors(samples: Annotated) -> tuple[str | None, np.ndarray]:
    """Return the column that names donors with several samples, if any does, and each sample's donor."""
    found = {}
    for name in column_names(samples.adata):
        if _DONOR_NAME.fullmatch(str(name).strip()):
            try:
                codes = without_placeholders(as_labels(samples.column(name))).codes
            except ValueError:  # it varies within samples, as after pooling
                continue
            # The user did not ask for this column, so a sample that it does not name is not lost.
            codes = np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)
            _, first, donor = np.unique(codes, return_index=True, return_inverse=True)
            if len(first) < len(codes):
                found[name] = first[donor]
    key, donors = next(iter(found.items()), (None, np.arange(len(samples.ids))))
    if any((other != donors).any() for other in found.values()):
        raise ValueError(
            f"The columns {quoted(found)} all look like donors, and group the samples differently. "
            "Name the right one as `donor_key`, or pass `donor_key=None` for independent samples."
        )
    return key, donors


def read_donors(samples: Annotated, donor_key: str | None) -> tuple[str | None, np.ndarray]:
    """Return the donors' column as used, and the code of each sample's donor or -1."""
    if donor_key is None:
        return None, np.arange(len(samples.ids))
    key, donors = _find_donors(samples) if donor_key == "auto" else (donor_key, None)
    if key is None:
        return read_donors(samples, None)
    labels = without_placeholders(as_labels(samples.column(key)), key)
    return key, labels.codes if donors is None else donors


def _factors(samples: Annotated, name: Any) -> list[str]:
    """Return the one column that a variable names, or the two of an interaction."""
    if not isinstance(name, str):
        raise TypeError("`variable` must name one column of adata.obs. For several, call this once for each.")
    columns = column_names(samples.adata)
    if name in columns or ":" not in name:
        return [name]
    cuts = [[name[:at].strip(), name[at + 1 :].strip()] for at, letter in enumerate(name) if letter == ":"]
    factors = max(cuts, key=lambda parts: sum(part in columns for part in parts))
    if factors[0] == factors[1] or (len(cuts) > 1 and not set(factors) <= set(columns)):
        raise ValueError(f"An interaction joins two different columns, as in 'response:visit', not {name!r}.")
    return factors


def read_variable(
    samples: Annotated,
    name: str,
    covariates: Any = (),
    donor_key: str | None = "auto",
    event_key: str | None = None,
) -> Variable:
    """Read a column, an interaction `"a:b"` or a censored time, with its covariates and donors."""
    factors, adjust_for = _factors(samples, name), as_names("covariates", covariates)
    if circular := set(factors) & set(samples.derived_columns()):
        raise ValueError(
            f"{quoted(circular)} was made from these distances, so testing it on them is circular: it would "
            "always pass. Test whether it goes with a clinical column, or on another data set."
        )
    term, *moderator = (read_term(samples.column(factor)) for factor in factors)
    donor_key, donors = read_donors(samples, donor_key)
    if donor_key in factors:
        warn(
            f"{donor_key!r} names the donors, so this asks only whether a donor's samples are alike. "
            "To allow for donors in the test of another variable, pass them as `donor_key`."
        )
        donor_key, donors = read_donors(samples, None)
    if donor_key in adjust_for:
        if all(
            pd.Series(factor.values).groupby(donors).nunique().max() <= 1 for factor in (term, *moderator)
        ):
            raise ValueError(
                f"{donor_key!r} names the donors, which determine {name!r}, so as a covariate it leaves "
                f"nothing to test. Pass it as `donor_key={donor_key!r}` alone."
            )
        warn(f"{donor_key!r} names the donors, and `donor_key` allows for them. It is no covariate as well.")
        adjust_for.remove(str(donor_key))
    others = [read_term(samples.column(other)) for other in adjust_for]
    if (batches := samples.batches) and not (
        set(batches.keys) & set(factors) or set(batches.keys) <= set(adjust_for)
    ):
        levels = np.arange(batches.codes.max() + 2)
        others.append(Term(", ".join(batches.keys), batches.codes + 1.0, levels))
    events = None if event_key is None else read_events(term, samples.column(event_key))
    return Variable(name, term, next(iter(moderator), None), events, event_key, others, donors, donor_key)


def check_design(variable: Variable, design: Design, units: str = "samples") -> None:
    """Refuse a variable that cannot be tested."""
    name, others = variable.name, variable.adjusted_for
    if design.basis.shape[1] == 0:
        factors = [term.name for term in (variable.term, variable.moderator) if term and variable.moderator]
        paired = [variable.donor_key] * (design.scheme == "within donors")
        raise ValueError(
            f"adata.obs[{name!r}] is fully confounded with {quoted([*factors, *others, *paired])}: they "
            "determine it, so no test can tell its effect from theirs. Leave out a covariate, or add "
            "samples. Donors belong in `donor_key`; a batch that was adapted is always a covariate."
        )
    if design.df_residual < 1:
        raise ValueError(
            f"adata.obs[{name!r}]{' with the covariates' * bool(others)} fits all {len(design)} {units} "
            "exactly, which leaves nothing to test against. Merge categories, store a quantity as numbers, "
            "or add samples. Donors belong in `donor_key`."
        )


def build_design(variable: Variable) -> tuple[np.ndarray, Design]:
    """Return the samples that have all values, and their design."""
    rows, term = variable.rows, variable.term
    if variable.events is not None:
        hazard = np.full(len(term.values), np.nan)
        hazard[rows] = martingale_residuals(term.values[rows], variable.events[rows])
        term = replace(term, values=hazard)
    for factor in filter(None, [term, variable.moderator]):
        if len(np.unique(factor.values[rows])) < 2:
            raise ValueError(
                f"adata.obs[{factor.name!r}] has only one level among the {len(rows)} samples that have all "
                "values. Choose a variable that differs between samples."
            )
    tested, factors = term.columns(rows), None
    nuisance = [np.empty((len(rows), 0)), *(other.columns(rows) for other in variable.covariates)]
    if variable.moderator is not None:
        # Centred, the product varies within every donor in which one of its factors does.
        first, second = (part - part.mean(axis=0) for part in (tested, variable.moderator.columns(rows)))
        tested = (first[:, :, None] * second[:, None]).reshape(len(rows), -1)
        nuisance.append(factors := np.hstack([first, second]))
    design = Design(tested, np.hstack(nuisance), variable.donors[rows], factors=factors)
    check_design(variable, design)
    return rows, design
