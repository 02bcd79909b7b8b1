"""Reading, ranking and pruning a stored validation."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scloo._separation.cluster_tree import ClusterTree
from scloo._store.flags import FLAG_TABLES, assess_clustering
from scloo._store.keys import (
    LEAF_COLUMN,
    make_best_column_name,
    make_best_column_names,
    make_stability_key,
    sanitize_name,
)
from scloo._store.result import StoredClustering, StoredResult
from scloo._store.slots import get_owned_keys, get_stored_colors, is_edited, read_entry, replace_result
from scloo._store.validation import compute_graph_checksum
from scloo._utils.messages import emit_warning, format_choice_error
from scloo._utils.types import Ints
from scloo._workflows.ranking import RankingResult

if TYPE_CHECKING:
    from anndata import AnnData

# Relative tolerance for rounding error, as the summation order depends on the sparse format.
_GRAPH_CHECKSUM_RTOL = 1e-10


class StoredValidation(StoredResult):
    """The stored output of `tl.loo_validate` for all candidates, with that of `tl.rank_methods` if present."""

    @classmethod
    def read(cls, adata: AnnData, key: str, *, skip_cell_check: bool = False) -> StoredValidation:
        """Read the validation under `key`. Unless `skip_cell_check`, raise `ValueError` if it is stale."""
        stored = cls(adata, key, read_entry(adata, key, "measures", "tl.loo_validate"))
        if not skip_cell_check:
            stored.check_cells("tl.loo_validate")
        return stored

    @property
    def measures(self) -> pd.DataFrame:
        return self.entry["measures"]

    @property
    def similarity(self) -> pd.DataFrame:
        """The ARI of each pair of candidates."""
        return self.entry["similarity"].set_axis(self.entry["similarity"].index.rename(None), axis=1)

    @property
    def ranking(self) -> Mapping[str, Any]:
        return self._get_ranking_entry("ranking")  # type: ignore[no-any-return]

    @property
    def best(self) -> str:
        return str(self._get_ranking_entry("best"))

    def _get_ranking_entry(self, name: str) -> Any:
        if name not in self.entry:
            raise ValueError(f"The result {self.key!r} is not ranked yet. Run scloo.tl.rank_methods first.")
        return self.entry[name]

    def find_candidate(self, name: str | None) -> str | None:
        """Return the full name of the candidate `name` (prefix optional; default: the pick), or `None` if unknown."""
        if name is None or name == make_best_column_name(self.key):
            return self.best
        return next((full_name for full_name in (name, f"{self.key}_{name}") if full_name in self.measures.index), None)

    def resolve_candidate(self, name: str | None, argument: str = "candidate") -> str:
        """Return the full name of the candidate `name`, or raise a `ValueError` that names the parameter `argument`."""
        if (candidate := self.find_candidate(name)) is None:
            raise ValueError(format_choice_error(argument, name, self.measures.index, "a candidate"))
        return candidate

    def get_clustering(self, name: str | None = None) -> StoredClustering:
        """Return the candidate `name`. Raise `ValueError` if its `obs` column now holds another partition."""
        candidate = self.resolve_candidate(name)
        columns = self._list_candidate_columns(candidate)
        label_mappings = self._find_label_columns(candidate)
        requested_column = next((column for column in columns if column in (name, f"{self.key}_{name}")), None)
        if columns and (not label_mappings or (requested_column and requested_column not in label_mappings)):
            raise ValueError(
                f"adata.obs[{requested_column or columns[0]!r}] has changed since it was measured, so the stored "
                "statistics do not describe it. Run scloo.tl.check_clusters on it."
            )
        names = next(iter(label_mappings.values()), {})
        if requested_column and self._has_name_conflict(candidate, names, label_mappings[requested_column]):
            return self._build_clustering(candidate, [requested_column], label_mappings[requested_column])
        return self._build_clustering(candidate, list(label_mappings), names)

    def _has_name_conflict(self, candidate: str, first: Mapping[str, str], second: Mapping[str, str]) -> bool:
        """Return whether one name denotes different clusters in two mappings from stored names to current ones."""
        cluster_by_name = {name: cluster for cluster, name in self._resolve_names(candidate, first).items()}
        return any(cluster_by_name.get(name, cluster) != cluster for cluster, name in second.items())

    def get_original_clustering(self, candidate: str) -> StoredClustering:
        """Return the tables of `candidate` with the stored cluster names, regardless of its `obs` column."""
        return self._build_clustering(candidate, [], {})

    def get_original_clusters(self, candidate: str) -> tuple[pd.DataFrame, Ints]:
        """Return the cluster table of `candidate`, with current names, and each cell's row index in that table.

        The index is -1 for noise and outside `restrict_to`.
        """
        labels = self.get_original_labels(candidate)
        table = self._build_clustering(
            candidate, [], next(iter(self._find_label_columns(candidate).values()), {})
        ).clusters
        row_indices = pd.Index(self._get_cluster_names(candidate)).get_indexer(labels.categories)
        return table, np.append(row_indices, -1)[labels.codes]

    def get_original_labels(self, candidate: str) -> pd.Categorical:
        """Return the labels of `candidate` from the label copy, regardless of its `obs` column."""
        if not self.has_labels(candidate):
            raise ValueError(
                f"The labels of {candidate!r} are gone, as after scloo.tl.prune. "
                "Run scloo.tl.loo_validate again to get them back."
            )
        return pd.Categorical(self._label_copy[sanitize_name(candidate)])

    def has_labels(self, candidate: str) -> bool:
        return sanitize_name(candidate) in self._label_copy

    def get_cell_stability(self, candidate: str) -> pd.Series:
        table = self.adata.obsm.get(make_stability_key(self.key))
        if table is None or sanitize_name(candidate) not in table:
            raise ValueError(
                f"The stability of the cells under {candidate!r} is no longer in adata.obsm, as after scloo.tl.prune. "
                "Run scloo.tl.loo_validate again to get it back."
            )
        return table[sanitize_name(candidate)].rename(candidate)

    @property
    def tree(self) -> ClusterTree:
        """The tree, with a leaf of -1 for each cell outside `restrict_to`."""
        if LEAF_COLUMN not in self._label_copy:
            raise ValueError(
                f"The result {self.key!r} holds no tree. Run scloo.tl.loo_validate with 'tree' in `methods`."
            )
        return ClusterTree(
            self._label_copy[LEAF_COLUMN].to_numpy(np.int32), np.array(self.entry["tree"]), self.entry["leaf_sizes"]
        )

    @property
    def changed_columns(self) -> list[str]:
        """The columns, among those of the pick and of `compare`, whose partition has changed since validation."""
        candidate_by_column = {name: name for name in self.measures.index[~self.measures["reclustered"]]}
        candidate_by_column |= {make_best_column_name(self.key): self.best}
        return [
            column
            for column, name in candidate_by_column.items()
            if column in self.adata.obs and not self._get_label_mapping(name, column)
        ]

    def get_graph(self, candidate: str) -> tuple[str, Any]:
        """Return the `obsp` key and the graph that `candidate` clustered. Raise `ValueError` if it has changed."""
        key = str(self.measures.loc[candidate, "graph"])
        checksum = self.measures.loc[candidate, "graph_checksum"]
        if key not in self.adata.obsp or not np.isclose(
            compute_graph_checksum(self.adata.obsp[key]), checksum, rtol=_GRAPH_CHECKSUM_RTOL, atol=0
        ):
            raise ValueError(
                f"adata.obsp[{key!r}] is no longer the graph that {candidate!r} clustered: it was dropped or rebuilt, "
                "or cells were dropped or reordered. Run scloo.tl.loo_validate again."
            )
        return key, self.adata.obsp[key]

    def _list_candidate_columns(self, candidate: str) -> list[str]:
        """Return the `obs` columns of `candidate`, excluding one of that name that the user created after pruning."""
        has_column = (
            candidate in get_owned_keys(self.adata, self.key, "obs") or not self.measures["reclustered"][candidate]
        )
        columns = [candidate] * has_column + [make_best_column_name(self.key)] * (candidate == self.entry.get("best"))
        return [column for column in columns if column in self.adata.obs]

    def _find_label_columns(self, candidate: str) -> dict[str, dict[str, str]]:
        """Map each `obs` column that holds the partition of `candidate` to its stored-to-current name mapping.

        The most recently renamed column comes first.
        """
        label_mappings = {
            column: names
            for column in self._list_candidate_columns(candidate)
            if (names := self._get_label_mapping(candidate, column))
        }
        if len(label_mappings) < 2:
            return label_mappings
        # The pick has two columns. The candidate's column takes precedence if it was renamed after the ranking.
        stored_names = self._get_cluster_names(candidate)
        names_at_ranking = dict(zip(stored_names, self.ranking.get("names", stored_names), strict=True))
        is_renamed_since = any(
            names_at_ranking.get(stored_name, stored_name) != current_name
            for stored_name, current_name in label_mappings[candidate].items()
        )
        return label_mappings if is_renamed_since else dict(reversed(label_mappings.items()))

    def assess_candidates(self, candidates: Collection[str]) -> StoredValidation:
        """Return this validation with the flags of `candidates` added, without modifying `adata`.

        Stored flags are kept if the genes are gone, or if cells were dropped, as they describe the measured cells.
        """
        entry = dict(self.entry)
        for candidate in filter(self.has_labels, candidates):
            if self.n_dropped and "flags" in entry and (entry["flags"]["candidate"] == candidate).any():
                continue
            clustering = self.get_original_clustering(candidate)
            labels = self.get_original_labels(candidate)
            tables = assess_clustering(
                self.adata, labels, clustering.clusters, clustering.borders, self.params.get("layer")
            )
            for name in FLAG_TABLES if tables else ():
                rows = [entry[name][entry[name]["candidate"] != candidate].astype(object)] if name in entry else []
                table = pd.concat([*rows, tables[name].assign(candidate=candidate).astype(object)])
                entry[name] = table.sort_values("candidate", kind="stable", ignore_index=True)
        return StoredValidation(self.adata, self.key, entry)

    def write_ranking(self, ranking: RankingResult) -> StoredValidation:
        """Store `ranking` and the pick's `obs` columns, and return the updated validation."""
        best = ranking.best
        ranking_entry = dict(ranking.entry)
        column, stability_column = make_best_column_names(self.key)
        original_labels = self.get_original_labels(best)
        label_mappings = self._find_label_columns(best)
        if (current_names := label_mappings.get(best)) and list(current_names) != list(current_names.values()):
            ranking_entry["names"] = np.array(
                [current_names.get(name, name) for name in self._get_cluster_names(best)], object
            )
        if best in self._list_candidate_columns(best) and not current_names:
            emit_warning(
                f"adata.obs[{best!r}] has changed since it was measured. {column!r} holds the labels as they were."
            )
        entry = {**self.entry, "ranking": ranking_entry, "best": best, "supported": ranking.supported}
        labels = {name: values.array for name, values in self._label_copy.items()} | {column: original_labels}
        obs = {
            column: pd.Categorical(self.adata.obs[next(iter(label_mappings))]).copy()
            if label_mappings
            else original_labels
        }
        # The pick's column takes its colors from the column that supplies its categories, unless that is itself.
        palettes = dict(self.entry.get("palettes", {}))
        if (source := next(iter(label_mappings), None)) != column:
            palettes.pop(column, None)
            if source is not None and len(colors := get_stored_colors(self.adata, source)):
                palettes[column] = np.array(colors, object)
            entry["palettes"] = palettes
        if sanitize_name(best) in self.adata.obsm.get(make_stability_key(self.key), ()):
            obs[stability_column] = self.get_cell_stability(best).to_numpy()
        replace_result(
            self.adata,
            self.key,
            entry,
            labels,
            {"obs": obs},
            self._get_owned_keys_except({"obs": make_best_column_names(self.key)}),
        )
        return StoredValidation(self.adata, self.key, self.adata.uns[self.key])

    def prune_candidates(self, candidates: Collection[str]) -> None:
        """Drop the labels, graphs and per-cell stability of all candidates except `candidates` and edited ones."""
        measures = self.measures
        graphs = self.measures["graph"]
        unselected = measures.index[measures["reclustered"]].difference(list(candidates))
        edited = [
            name
            for name in unselected
            if name in self._list_candidate_columns(name) and is_edited(self.adata, self.key, name, self._label_copy)
        ]
        if edited:
            emit_warning(f"You have edited {edited}, so they stay in adata.obs.")
        dropped = unselected.difference(edited)
        unused_graphs = set(graphs[dropped]) - set(graphs.drop(dropped))
        labels = {name: values.array for name, values in self._label_copy.items() if name not in dropped}
        frames = {name: frame for name, frame in self.adata.obsm.items() if name == make_stability_key(self.key)}
        pruned_frames = {name: frame.drop(columns=dropped, errors="ignore") for name, frame in frames.items()}
        kept = self._get_owned_keys_except({"obs": dropped, "obsp": unused_graphs})
        replace_result(self.adata, self.key, self.entry, labels, {"obsm": pruned_frames}, kept)

    def _get_owned_keys_except(self, dropped: Mapping[str, Collection[str]]) -> dict[str, list[str]]:
        return {
            slot: [name for name in get_owned_keys(self.adata, self.key, slot) if name not in dropped.get(slot, ())]
            for slot in ("obs", "obsm", "obsp")
        }
