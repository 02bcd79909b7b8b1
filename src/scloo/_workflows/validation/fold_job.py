"""The task that runs per fold: recluster the retained cells, and reduce the labels to statistics."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from scloo._geometry.label_matrix import LabelMatrix
from scloo._resampling.fold import Dataset, Fold
from scloo._resampling.split_plan import Split
from scloo._utils.types import Floats
from scloo._workflows.validation.candidates import Candidate
from scloo._workflows.validation.noise import assign_noise_cells
from scloo.methods._tuning import get_tuning
from scloo.metrics._context import FoldContext, FullDataContext
from scloo.metrics._registry import MEASURES
from scloo.metrics._stability import FoldOverlaps, average_jaccard, compute_best_jaccard, compute_overlaps

RESEED_MEASURES = ("stability", "fold_ari")


class FoldResult(NamedTuple):
    """The statistics of one fold. Its labels are discarded."""

    measure_values: dict[str, Floats]  # by measure, shape (n_candidates,); NaN where the method did not run
    overlaps: FoldOverlaps | None  # main folds only
    best_jaccard: Floats | None  # main folds only: per cluster, the fold's contribution to its stability
    failures: dict[str, str]  # error messages by method name


class FoldJob:
    """A picklable callable that maps a `Split` to its `FoldResult`.

    Clusters are matched with the fold's `Tuning.stability_cuts` if the run has one tree, so that equal cells have equal
    stability whatever their method. Otherwise they are matched with the fold's clusters of their own candidate,
    or of any candidate if they are a user's labels.
    """

    def __init__(self, data: Dataset, candidates: Sequence[Candidate], full_data: FullDataContext) -> None:
        self._data = data
        self._full_data = full_data
        methods = {candidate.method_name: candidate.method for candidate in candidates if candidate.method is not None}
        trees = [name for name, method in methods.items() if get_tuning(method).stability_cuts]
        self._tree_name = trees[0] if len(trees) == 1 else None
        self._is_compared = np.array([candidate.method is None for candidate in candidates])
        # Per call to `Method.cluster`: the name, the method, the candidates' row indices, and their settings.
        self._methods = []
        for _, entries in groupby(enumerate(candidates), lambda entry: (entry[1].method_name, id(entry[1].method))):
            rows, batch = zip(*entries, strict=True)
            if batch[0].method is not None:
                settings = [candidate.setting for candidate in batch]
                self._methods.append((batch[0].method_name, batch[0].method, list(rows), settings))
        names = [
            measure.name
            for measure in MEASURES.values()
            if measure.of_fold and (measure.needs is None or measure.needs in full_data.available_inputs)
        ]
        self._measures = {"main": names, "reseed": RESEED_MEASURES}
        full_data.prepare_folds()

    def __call__(self, split: Split) -> FoldResult:
        fold = Fold(self._data, split.removed, split.name)
        labels = np.zeros((len(self._full_data.label_matrix), fold.n_cells), np.int32)
        is_valid = np.zeros(len(labels), bool)
        failures = {}
        tree_levels = []
        for name, method, rows, settings in self._methods:
            try:
                labels[rows] = [assign_noise_cells(fold, np.asarray(row)) for row in method.cluster(fold, settings)]
                is_valid[rows] = True
                if name == self._tree_name:
                    tree_levels = list(method.cluster(fold, get_tuning(method).stability_cuts))
            except Exception as error:  # noqa: BLE001
                failures[name] = f"{type(error).__name__}: {error}"
        del fold  # frees its cached embedding and graph
        context = FoldContext(self._full_data, split.removed, labels)
        values = {
            name: np.where(is_valid, measure(context), np.nan)
            for name in self._measures[split.kind]
            if (measure := MEASURES[name].of_fold)
        }
        if self._full_data.is_estimated:
            values |= {
                f"{name}_se": np.where(is_valid, compute_error(context), np.nan)
                for name in values
                if (compute_error := MEASURES[name].error)
            }
        best_jaccard = None
        if tree_levels:
            best_jaccard = compute_best_jaccard(
                context.contingency.first, LabelMatrix.from_labels(np.array(tree_levels))
            )
            values["stability"] = np.where(is_valid, average_jaccard(self._full_data, best_jaccard), np.nan)
        if split.kind != "main":
            return FoldResult(values, None, None, failures)
        overlaps = compute_overlaps(context, is_valid)
        if best_jaccard is None:
            best_jaccard = overlaps.cluster_jaccard
            if self._is_compared.any() and is_valid.any():
                matches = compute_best_jaccard(context.contingency.first, LabelMatrix.from_labels(labels[is_valid]))
                best_jaccard = np.where(
                    self._is_compared[self._full_data.label_matrix.clustering_index], matches, best_jaccard
                )
        return FoldResult(values, overlaps, best_jaccard, failures)
