"""The report of `tl.rank_methods`, of at most 11 lines. Line formatters yield `(title, text)` pairs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from scloo._reporting.combinations import format_combination_lines
from scloo._reporting.flags import format_flag_lines, has_population_gap
from scloo._reporting.formatting import (
    find_separated_groups,
    format_batch_lines,
    format_border_pairs,
    format_cell_subset_note,
    format_count,
    format_gradient_lines,
    format_list,
    format_optional_list,
    format_report_lines,
    format_unstable_clusters,
)
from scloo._store.keys import make_best_column_name
from scloo._store.result import StoredClustering
from scloo._store.validation_result import StoredValidation

ALTERNATIVE_LEVELS = ("coarser", "finer")
_SCHEME_DESCRIPTIONS = {
    "importance": "the paper's scheme (the first method overall, at its best size)",
    "winners": "sclValid's scheme (the best of the sizes' winners)",
}


def format_report(stored: StoredValidation) -> str:
    """Return the report on the recommended clustering. The lines that may need action come first."""
    pick = stored.get_clustering()
    notes = "; ".join(_format_notes(stored, pick))
    lines = [
        ("Pick", f"{_format_candidate(stored, pick.name)}, in adata.obs[{make_best_column_name(stored.key)!r}]"),
        *format_combination_lines(stored),
        *_format_missing_evidence(pick, is_supported=stored.entry["supported"]),
        *_format_doubt(pick),
        *format_flag_lines(pick),
        *format_batch_lines(pick),
        *([("Note", notes)] if notes else []),
        *_format_gaps(pick),
        *format_gradient_lines(pick),
        *_format_stability(pick),
        *_format_alternatives(stored),
        *_format_comparison(stored),
        ("Next", _format_next_call(stored, pick)),
    ]
    return format_report_lines(lines)


def list_reported_candidates(stored: StoredValidation) -> list[str]:
    """Return the pick and its coarser and finer alternatives."""
    return [stored.best, *(stored.ranking[level] for level in ALTERNATIVE_LEVELS if level in stored.ranking)]


def _format_candidate(stored: StoredValidation, name: str) -> str:
    return f"{name} ({format_count(stored.measures.loc[name, 'n_clusters'], 'cluster')})"


def _format_missing_evidence(pick: StoredClustering, *, is_supported: bool) -> Iterator[tuple[str, str]]:
    if len(pick.clusters) == 1:
        yield "Gaps", "none: no evidence of discrete clusters, so these cells are treated as one population"
    elif not is_supported:
        yield "Gaps", "none: no evidence of discrete clusters, so these may be arbitrary parts of a continuum"


def _format_gaps(pick: StoredClustering) -> Iterator[tuple[str, str]]:
    if has_population_gap(pick):
        groups = [f"[{format_list(group)}]" for group in find_separated_groups(pick)]
        names = format_optional_list(groups, "see pl.tree", separator=" ")
        yield "Gaps", f"{len(groups)} discrete populations, with few cells between them: {names}"


def format_doubt_warning(pick: StoredClustering) -> str:
    """Return the unstable clusters and the pairs that do not differ; "" if there are none."""
    pairs = format_list(format_border_pairs(pick.borders, "none"))
    clauses = [
        format_unstable_clusters(pick.clusters),
        pairs and f"no reproducible difference, consider merging: {pairs}",
    ]
    return "; ".join(filter(None, clauses))


def _format_doubt(pick: StoredClustering) -> Iterator[tuple[str, str]]:
    clusters = pick.clusters.dropna(subset="stability").sort_values("stability")
    if warning := format_doubt_warning(pick):
        yield "Doubt", warning
    elif len(clusters) > 1:
        name, size, stability = clusters[["cluster", "size", "stability"]].iloc[0]
        yield (
            "Doubt",
            f"none; the least stable is {name} ({format_count(size, 'cell')}, stability {stability:.2f})",
        )


def _format_stability(pick: StoredClustering) -> Iterator[tuple[str, str]]:
    if len(stability := pick.clusters["stability"].dropna()) > 1:
        held_out_text = f"one {pick.params['groupby']}" if "groupby" in pick.params else "cells"
        yield (
            "Stability",
            f"{stability.mean():.2f} on average after reclustering with {held_out_text} left out "
            "(Jaccard index; 1 is identical)",
        )


def _format_alternatives(stored: StoredValidation) -> Iterator[tuple[str, str]]:
    ranking = stored.ranking
    levels = [level for level in ALTERNATIVE_LEVELS if level in ranking]
    texts = [f"{level}: {_format_candidate(stored, ranking[level])}" for level in levels]
    if texts:
        yield "Choices", "; ".join(texts)


def _format_comparison(stored: StoredValidation) -> Iterator[tuple[str, str]]:
    changed_columns = stored.changed_columns
    ari_with_best = stored.ranking["candidates"]["ari_with_best"]
    texts = [
        f"{name} has changed since it was measured"
        if name in changed_columns
        else f"{_format_candidate(stored, name)} agrees with the pick at {ari_with_best[name]:.2f} (ARI)"
        for name in stored.measures.index[~stored.measures["reclustered"]]
    ]
    if texts:
        yield "Yours", format_list(texts, separator="; ")


def _format_notes(stored: StoredValidation, pick: StoredClustering) -> Iterator[str]:
    ranking: Mapping[str, Any] = stored.ranking
    params = ranking["params"]
    if subset_note := format_cell_subset_note(pick):
        yield subset_note
    if n_noise := int(np.sum(pick.clusters.get("n_noise", 0))):
        yield f"no label for {format_count(n_noise, 'cell')} of noise, each measured with its nearest cluster"
    if (column := make_best_column_name(stored.key)) in stored.changed_columns:
        yield f"{column} has changed since it was measured, and these lines describe {pick.name}"
    if "pick" in params:
        yield f"you chose this pick, which ranks {ranking['candidates']['rank'].iloc[0]} of {len(stored.measures)}"
    if params["scheme"] in _SCHEME_DESCRIPTIONS:
        cause = f", as {params['cause']}" if "cause" in params else ""
        yield f"ranked by {_SCHEME_DESCRIPTIONS[params['scheme']]} on {', '.join(params['measures'])}{cause}"
    if ranking["edge"] and "pick" not in params:
        edge_text = "only size" if ranking["edge"] == "both" else f"{ranking['edge']} size"
        yield f"the pick is at the edge of the range, the {edge_text} tried, so widen {_get_range_arguments(stored)}"


def _get_range_arguments(stored: StoredValidation) -> str:
    """Return the arguments that set the numbers of clusters of the pick's method."""
    if stored.measures.loc[stored.best, "method"] in stored.params.get("sweeps", ()):
        return "the `values` of the Sweep"
    return "`sizes`" if "combinations" in stored.entry else "`sizes` or `resolutions`"


def _format_next_call(stored: StoredValidation, pick: StoredClustering) -> str:
    key_argument = "" if stored.key == "loo" else f", key={stored.key!r}"
    call = (
        f"scloo.pl.summary(adata{key_argument})"
        if pick.borders.empty
        else f"scloo.get.borders(adata{key_argument}) for marker genes"
    )
    return f"{call}; scloo.tl.rank_methods(adata{key_argument}, pick=...) to use another clustering"
