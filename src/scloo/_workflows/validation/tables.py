"""Construction of the stored tables from the candidates and their fold results."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from scloo._geometry.label_matrix import compute_contingency_table, compute_pairwise_ari
from scloo._resampling.split_plan import Split
from scloo._utils.arrays import safe_divide
from scloo._utils.types import Floats
from scloo._workflows.validation.candidates import Candidate
from scloo._workflows.validation.fold_job import RESEED_MEASURES, FoldResult
from scloo.metrics._context import FullDataContext
from scloo.metrics._registry import MEASURES
from scloo.metrics._stability import StabilityAccumulator

# A cluster is flagged `from_one_group` if at least this fraction of its cells is from one group,
_SINGLE_GROUP_FRACTION = 0.9
# unless that group holds at least this fraction of all cells.
_DOMINANT_GROUP_FRACTION = 0.75


class ResultTableBuilder:
    """Accumulates fold results, which must be added in the order of the split plan, and builds the tables."""

    def __init__(self, candidates: Sequence[Candidate], full_data: FullDataContext, n_stability_folds: int) -> None:
        self._n_stability_folds = n_stability_folds
        self._candidates = candidates
        self._full_data = full_data
        self._names = pd.Index([candidate.name for candidate in candidates], dtype=object, name="candidate")
        self._has_noise = any(candidate.is_noise is not None for candidate in candidates)
        self._stability = StabilityAccumulator(full_data.label_matrix)
        self._splits: list[tuple[str, str, int]] = []
        self._measure_values: list[dict[str, Floats]] = []
        self._jaccard_sums = np.zeros(len(full_data.label_matrix.cluster_sizes))
        self._jaccard_counts = np.zeros_like(self._jaccard_sums)
        self.failures: dict[str, list[tuple[str, str]]] = defaultdict(list)  # method -> (fold name, message)

    def add_fold(self, split: Split, result: FoldResult) -> None:
        """Accumulate the `result` of `split`."""
        self._splits.append((split.kind, split.name, len(split.removed)))
        self._measure_values.append(result.measure_values)
        if result.overlaps is not None:
            self._stability.add_fold(result.overlaps)
        if result.best_jaccard is not None and len(self._splits) <= self._n_stability_folds:
            self._jaccard_sums += np.nan_to_num(result.best_jaccard)
            self._jaccard_counts += ~np.isnan(result.best_jaccard)
        for method, message in result.failures.items():
            self.failures[method].append((split.name, message))

    def build_folds_table(self) -> pd.DataFrame:
        """Return one row per fold and candidate that ran in it."""
        n_candidates = len(self._names)
        table = pd.DataFrame(self._splits, columns=["kind", "fold", "n_removed"])
        table = table.astype({"kind": "category", "fold": "category"}).loc[table.index.repeat(n_candidates)]
        codes = np.tile(range(n_candidates), len(self._measure_values))
        table.insert(0, "candidate", pd.Categorical.from_codes(codes, self._names.rename(None)))
        missing_values = np.full(n_candidates, np.nan)
        measures = list(self._measure_values[0])
        for name in measures:
            table[name] = np.concatenate(
                [fold_values.get(name, missing_values) for fold_values in self._measure_values]
            )
        return table.dropna(how="all", subset=measures).reset_index(drop=True)

    def build_measures_table(self, folds: pd.DataFrame, similarity: pd.DataFrame) -> pd.DataFrame:
        """Return one row per candidate, given the results of `build_folds_table` and `build_similarity_table`."""
        by_kind = {kind: folds[folds["kind"] == kind] for kind in ("main", "reseed")}
        n_folds = by_kind["main"]["candidate"].value_counts(sort=False).to_numpy()
        columns = self._describe_candidates() | {"n_folds": n_folds}
        spreads = {}
        cluster_stability = self._compute_cluster_stability()
        for name, measure in MEASURES.items():
            if measure.of_whole and (measure.needs is None or measure.needs in self._full_data.available_inputs):
                columns[name] = measure.of_whole(self._full_data)
                if measure.error and self._full_data.is_estimated:
                    spreads[f"{name}_se"] = measure.error(self._full_data)
            elif name in folds:
                fold_values = by_kind["main"]
                columns[name] = _compute_mean_per_candidate(fold_values, name)
                spreads[f"{name}_sd"] = fold_values.groupby("candidate", observed=False)[name].std().to_numpy()
                if f"{name}_se" in folds:
                    # Folds share one sample, so their errors do not average out.
                    spreads[f"{name}_se"] = _compute_mean_per_candidate(fold_values, f"{name}_se")
            if measure.of_run:
                columns[name] = measure.of_run(self._full_data, cluster_stability)
        columns["least_stability"] = np.minimum.reduceat(cluster_stability, self._full_data.label_matrix.offsets[:-1])
        columns |= {f"reseed_{name}": _compute_mean_per_candidate(by_kind["reseed"], name) for name in RESEED_MEASURES}
        extras = pd.DataFrame([dict(candidate.details.measures) for candidate in self._candidates], index=self._names)
        table = pd.DataFrame(columns | spreads, index=self._names).join(extras)
        if self._has_noise:
            table["noise"] = [np.mean(candidate.labels_with_noise < 0) for candidate in self._candidates]
        table["estimated"] = self._full_data.is_estimated
        table["partition"] = pd.factorize((similarity.to_numpy() == 1).argmax(axis=1))[0]
        return table

    def _compute_cluster_stability(self) -> Floats:
        """Return the stability of each cluster: 0 if no fold kept two of its cells, and NaN if it had no fold."""
        has_no_fold = np.isnan(self._stability.compute_cluster_stability()) & (self._jaccard_counts == 0)
        return np.where(has_no_fold, np.nan, safe_divide(self._jaccard_sums, self._jaccard_counts))

    def _describe_candidates(self) -> dict[str, object]:
        """Return the leading columns of the measures table, which identify each candidate."""
        candidates = self._candidates
        parameters = [{} if candidate.method is None else candidate.method.parameters for candidate in candidates]
        return {
            "method": pd.Categorical([candidate.method_name for candidate in candidates]),
            "n_clusters": self._full_data.label_matrix.n_clusters,
            "resolution": [candidate.resolution for candidate in candidates],
            "params": pd.Categorical([json.dumps(values, default=_to_json_value) for values in parameters]),
            "citations": pd.Categorical(
                ["; ".join(candidate.method.citations) if candidate.method else "" for candidate in candidates]
            ),
            "nested": [candidate.details.tree is not None for candidate in candidates],
            "reclustered": [candidate.method is not None for candidate in candidates],
        }

    def build_similarity_table(self) -> pd.DataFrame:
        """Return the adjusted Rand index of every pair of candidates."""
        return pd.DataFrame(compute_pairwise_ari(self._full_data.label_matrix), self._names, self._names.rename(None))

    def build_clusters_table(self, groups: pd.Categorical | None) -> pd.DataFrame:
        """Return one row per cluster of each candidate. `groups` is the `groupby` column, if any."""
        label_matrix = self._full_data.label_matrix
        names = np.array([name for candidate in self._candidates for name in candidate.cluster_names], object)
        partners, merge_rates = self._stability.compute_merge_rates()
        table = pd.DataFrame(
            {
                "candidate": pd.Categorical.from_codes(label_matrix.clustering_index, self._names.rename(None)),
                "cluster": pd.Categorical(names),
                "size": label_matrix.cluster_sizes,
                "stability": self._compute_cluster_stability(),
                "setting_stability": self._stability.compute_cluster_stability(),
                "merges_into": pd.Categorical(
                    np.where(partners < 0, "", names[label_matrix.offsets[label_matrix.clustering_index] + partners])
                ),
                "merge_rate": merge_rates,
            }
        )
        if self._has_noise:
            table["size"] = np.concatenate(
                [np.bincount(candidate.labels_with_noise + 1)[1:] for candidate in self._candidates]
            )
            table["n_noise"] = label_matrix.cluster_sizes - table["size"]
        if groups is not None:
            counts = np.concatenate(
                [compute_contingency_table(candidate.labels, groups.codes) for candidate in self._candidates]
            )
            top_groups = counts.argmax(axis=1)
            group_fractions = np.bincount(groups.codes) / len(groups)
            table["top_group"] = pd.Categorical.from_codes(top_groups, groups.categories)
            table["top_group_share"] = counts.max(axis=1) / label_matrix.cluster_sizes
            is_dominant = group_fractions[top_groups] >= _DOMINANT_GROUP_FRACTION
            table["from_one_group"] = (table["top_group_share"] >= _SINGLE_GROUP_FRACTION) & ~is_dominant
        extras = [
            pd.DataFrame(dict(candidate.details.per_cluster), range(len(candidate.cluster_names)))
            for candidate in self._candidates
        ]
        return table.join(pd.concat(extras, ignore_index=True))

    def compute_cell_stability(self) -> Floats:
        """Return the stability of each cell, with shape (n_cells, n_candidates); NaN for noise cells."""
        stability = self._stability.compute_cell_stability()
        for column, candidate in enumerate(self._candidates):
            if candidate.is_noise is not None:
                stability[candidate.is_noise, column] = np.nan
        return stability


def _compute_mean_per_candidate(fold_values: pd.DataFrame, name: str) -> Floats:
    """Return the mean of column `name` per candidate, ignoring NaN.

    Values are summed in fold order. `groupby().mean()` rounds differently when there is a single group, so a
    candidate's mean would depend on the other candidates.
    """
    is_defined = fold_values[name].notna().to_numpy()
    candidates = fold_values["candidate"].array
    codes = candidates.codes[is_defined]
    n_candidates = len(candidates.categories)
    return safe_divide(
        np.bincount(codes, fold_values[name].to_numpy()[is_defined], n_candidates),
        np.bincount(codes, minlength=n_candidates),
        np.nan,
    )


def _to_json_value(value: object) -> object:
    """Convert a parameter value that `json` cannot serialize."""
    return value.item() if isinstance(value, np.generic) else getattr(value, "__name__", None) or repr(value)
