"""Fitting of the candidates: the clusterings of all cells that are validated and ranked."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from scloo._resampling.fold import Dataset, Fold
from scloo._utils.labels import encode_labels, make_cluster_names
from scloo._utils.messages import RunLog
from scloo._utils.types import Bools, Ints
from scloo._workflows.parameter_grid import DEFAULT_RESOLUTIONS, make_size_grid
from scloo._workflows.validation.config import ValidationConfig
from scloo._workflows.validation.noise import assign_noise_cells
from scloo.methods._base import Details, Method
from scloo.methods._graph import Leiden
from scloo.methods._tuning import SettingBatch, Tuning, get_tuning

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Candidate:
    """A clustering of all cells by one method at one setting, or a `compare` column (`method` is `None`)."""

    name: str
    method_name: str
    method: Method | None
    setting: Any
    labels: Ints  # shape (n_cells,); consecutive from 0
    cluster_names: Sequence[str]
    details: Details
    is_noise: Bools | None = None  # in `labels`, noise cells have the label of the nearest non-noise cell

    @property
    def labels_with_noise(self) -> Ints:
        """The labels as the method returned them, with -1 for noise."""
        return self.labels if self.is_noise is None else np.where(self.is_noise, -1, self.labels)

    @property
    def resolution(self) -> float:
        """The resolution of a graph method or a `TreeCut`; NaN for other candidates."""
        return np.nan if self.method is None else get_tuning(self.method).get_resolution(self.setting)


@dataclass(frozen=True)
class FitResult:
    """The candidates of a run, and the sizes at which they were fitted."""

    fitted: Sequence[Candidate]
    compared: Sequence[Candidate]  # from the columns of `compare`
    sizes: Sequence[int]  # requested, or selected from the data; empty if no method used any
    tree_size: int | None  # the tree's number of clusters, if the selector builds a tree

    @property
    def candidates(self) -> list[Candidate]:
        return [*self.fitted, *self.compared]


@dataclass(frozen=True)
class GridSelector:
    """Selects the default sizes and resolutions, given a fold of all cells."""

    config: ValidationConfig

    def select_tree_size(self, fold: Fold) -> int | None:
        """Return the tree's number of clusters; the core builds no tree."""
        return None

    def select_sizes(self, fold: Fold) -> Sequence[int]:
        """Return the default sizes: up to the number of Leiden clusters at the highest resolution."""
        labels = Leiden().cluster(fold, [max(self.config.grid.resolutions or DEFAULT_RESOLUTIONS)])[0]
        return make_size_grid(min(self.config.split_plan.min_fold_size, int(labels.max()) + 1))

    def select_resolutions(self, method: Method, fold: Fold) -> Sequence[float]:
        """Return the default resolutions of a graph method."""
        return DEFAULT_RESOLUTIONS


def make_user_candidate(column: str, labels: pd.Categorical, method_names: Collection[str]) -> Candidate:
    """Return the candidate for a `compare` column, with a method name that is not in `method_names`."""
    method_name = column
    while method_name in method_names:
        method_name = f"your {method_name}"
    return Candidate(column, method_name, None, None, labels.codes.astype(np.int32), list(labels.categories), Details())


def fit_candidates(
    data: Dataset, config: ValidationConfig, selector: GridSelector, make_name: Callable[[str, str], str], log: RunLog
) -> FitResult:
    """Cluster all cells by each method at each setting.

    `make_name(method_name, tag)` returns the name of a candidate, where `tag` identifies its setting (`k7`, `r1`).
    """
    fold = Fold(data)
    fitter = CandidateFitter(fold, config, selector, make_name, log)
    sizes: Sequence[int] = config.grid.sizes
    methods = fitter.filter_usable_methods(config.methods, sizes)
    folds = config.effective_split_plan.format_description()
    log(f"Clustering {data.n_cells:,} cells by {', '.join(methods)}; then {folds}.")
    fitted = []
    for name, method in methods.items():
        requires_sizes = get_tuning(method).requires_sizes
        if requires_sizes and not sizes:
            sizes = selector.select_sizes(fold)
        fitted += fitter.fit(name, method, sizes if requires_sizes else config.grid.sizes)
    if not fitted:
        raise ValueError(
            f"None of `methods`={list(config.methods)} returned a clustering; see the preceding warnings. "
            "Change `methods` or `sizes`."
        )
    compared = [make_user_candidate(column, labels, config.methods) for column, labels in config.compare.items()]
    return FitResult(fitted, compared, sizes, selector.select_tree_size(fold))


class CandidateFitter:
    """Fits methods to all cells. A default method that raises `ValueError` is skipped with a warning."""

    def __init__(
        self,
        fold: Fold,
        config: ValidationConfig,
        selector: GridSelector,
        make_name: Callable[[str, str], str],
        log: RunLog,
    ) -> None:
        self._full_data = fold
        self._config = config
        self._selector = selector
        self._make_name = make_name
        self._log = log

    def filter_usable_methods(self, methods: Mapping[str, Method], sizes: Sequence[int]) -> dict[str, Method]:
        """Return the methods that pass `Method.check`."""
        usable = {}
        for name, method in methods.items():
            try:
                method.check(self._full_data.data, sizes)
                usable[name] = method
            except ValueError as error:
                self._handle_failure(name, error)
        return usable

    def fit(self, name: str, method: Method, sizes: Sequence[int]) -> list[Candidate]:
        """Return the candidates of a method, at the settings that it selects for `sizes` and the run's resolutions."""
        tuning = get_tuning(method)
        resolutions: Sequence[float] | None = self._config.grid.resolutions
        try:
            if tuning.accepts_resolutions and self._config.grid.is_default:
                resolutions = self._selector.select_resolutions(method, self._full_data)
            batches = tuning.iter_batches(self._full_data, sizes, resolutions)
            return [candidate for batch in batches for candidate in self._fit_batch(name, batch, tuning)]
        except Exception as error:  # noqa: BLE001
            self._handle_failure(name, error)
            return []

    def _fit_batch(self, name: str, batch: SettingBatch, tuning: Tuning) -> list[Candidate]:
        """Return one candidate per setting of `batch`, in ascending order of setting."""
        method, settings, missing_sizes = batch
        if missing_sizes:
            self._log.warn(f"No resolution gave {name} exactly {missing_sizes} clusters; these `sizes` are skipped.")
        tags = sorted(settings, key=settings.__getitem__)
        candidates = []
        results = method.cluster(self._full_data, [settings[tag] for tag in tags]) if settings else []
        for tag, labels in zip(tags, map(np.asarray, results), strict=True):
            if (labels < 0).all():
                self._log.warn(f"{self._make_name(name, tag)} calls every cell noise, so it is left out.")
            else:
                candidates.append(
                    self._make_candidate(name, method, tag, settings[tag], labels, tuning.get_size(settings[tag]))
                )
        return candidates

    def _make_candidate(
        self, name: str, method: Method, tag: str, setting: Any, labels: Ints, requested_size: int | None
    ) -> Candidate:
        """Build a candidate from the output of `method`: `labels` of shape (n_cells,), negative for noise."""
        codes = encode_labels(assign_noise_cells(self._full_data, labels), self._full_data.n_cells, "Its result")
        names = make_cluster_names(codes.max() + 1, self._config.parent_name)
        if requested_size not in (None, len(names)):
            self._log(
                f"{name} gave {len(names)} clusters at size {requested_size}, "
                f"and is ranked among those of {len(names)}."
            )
        details = method.details(self._full_data, setting, codes)
        if details.note and details.note not in self._log.messages:
            self._log(details.note)
        codes = codes.astype(np.int16) if len(names) <= np.iinfo(np.int16).max else codes
        is_noise = labels < 0 if labels.min() < 0 else None
        return Candidate(self._make_name(name, tag), name, method, setting, codes, names, details, is_noise)

    def _handle_failure(self, name: str, error: Exception) -> None:
        """Warn about a `ValueError` of a default method; raise for any other `error`."""
        if not isinstance(error, ValueError):
            raise RuntimeError(f"`methods`: {name} failed on all cells. {type(error).__name__}: {error}") from error
        if not self._config.are_default_methods:
            raise ValueError(f"`methods`: {name} cannot run on these cells. {error}") from error
        self._log.warn(f"{name} is left out. {error}")
