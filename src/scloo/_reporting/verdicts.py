"""Text for the verdicts of `tl.check_clusters`."""

from __future__ import annotations

from typing import Any

import pandas as pd

from scloo._flags.tables import split_flags
from scloo._reporting.flags import FLAG_LABELS, format_flag_lines, format_flag_sentence
from scloo._reporting.formatting import (
    format_batch_lines,
    format_conjunction,
    format_count,
    format_gradient_lines,
    format_list,
    format_optional_list,
    format_report_lines,
    format_unstable_clusters,
    get_batch_nouns,
    get_display_kinds,
    is_undecided,
    is_unstable,
)
from scloo._store.result import StoredClustering


def format_reasons(check: StoredClustering, *, include_flags: bool = True) -> list[str]:
    """Return a text per cluster that explains its verdict and, with `include_flags`, its flags."""
    borders = check.borders.sort_values("strength")
    return [
        (_format_change(row, check) or _format_kept(row, borders, check))
        + (format_flag_sentence(row, check) if include_flags else "")
        for row in check.clusters.itertuples()
    ]


def _format_change(row: Any, check: StoredClustering) -> str:
    """Explain the verdict in `row`, a row of `check.clusters`; "" if it is "keep"."""
    if getattr(row, "is_scattered", False):
        return "Its cells are scattered among other clusters, so it is no population."
    if row.verdict == "unsure":
        return f"With {format_count(row.size, 'cell')}, or only duplicates of a few, it is too small to judge."
    if row.verdict == "merge":
        subgroup_text = f"; together they contain {row.n_parts} distinct groups" * (row.n_parts > 1)
        return f"It differs from {row.partner} no more than the parts of one population do{subgroup_text}."
    if row.verdict == "split":
        drivers = split_flags(getattr(row, "split_drivers", ""))
        return (
            f"It contains {row.n_parts} distinct groups, the smallest of {format_count(row.smallest_part, 'cell')}."
            + "".join(f" Flagged {driver}: some of them {_describe_driver(driver, check)}." for driver in drivers)
        )
    return ""


def _describe_driver(driver: str, check: StoredClustering) -> str:
    """Return the predicate that says how `driver` separates the parts of a split cluster."""
    if driver == "single_batch":
        return f"come from different {get_batch_nouns(check.params)[1]}, which may be a batch effect"
    return "look like doublets" if driver == "doublet" else f"differ mainly in {FLAG_LABELS[driver]}"


def _format_split(row: Any, check: StoredClustering) -> str:
    """Return the report's text on the split cluster in `row`."""
    causes = [_describe_driver(driver, check) for driver in split_flags(getattr(row, "split_drivers", ""))]
    return f"{row.cluster} into {row.n_parts} parts" + (f" (some {' or '.join(causes)})" if causes else "")


def _format_kept(row: Any, borders: pd.DataFrame, check: StoredClustering) -> str:
    """Explain why the cluster in `row` is kept. `borders` are those of `check`, weakest first."""
    borders = borders[(borders["a"] == row.cluster) | (borders["b"] == row.cluster)]
    neighbors = borders["a"].where(borders["a"] != row.cluster, borders["b"])
    kinds = get_display_kinds(borders)
    neighbors_by_kind = {kind: format_conjunction(neighbors[kinds == kind]) for kind in set(kinds)}
    if "batch" in neighbors_by_kind:
        plural = get_batch_nouns(check.params)[1]
        reason = (
            f"It comes from other {plural} than {neighbors_by_kind['batch']}, so their difference may be a batch effect"
        )
    elif "gradient" in neighbors_by_kind:
        reason = f"It differs gradually from {neighbors_by_kind['gradient']}, with intermediate cells"
    elif "none" in neighbors_by_kind:
        reason = f"It resembles {neighbors_by_kind['none']}, but is kept apart as in the default pick"
    elif "undecided" in neighbors_by_kind:
        reason = (
            f"It is well separated from {neighbors_by_kind['undecided']}, but there are too few cells to test for a gap"
        )
    else:
        reason = (
            "Gaps separate it from all its neighbours"
            if neighbors_by_kind
            else "It is the only cluster, and contains no distinct groups"
        )
    stability_text = (
        f"; its stability with cells left out is only {row.stability:.2f}" if is_unstable(row.stability) else ""
    )
    return f"{reason}{stability_text}."


def format_verdict_report(check: StoredClustering, checked_labels: pd.Categorical, key: str, arguments: str) -> str:
    """Summarize the verdicts in a few lines. Those that may need action come first.

    `checked_labels` are the labels in `obs[key]`, and `arguments` is the source code that selects this check in `get`.
    """
    table = check.clusters
    kept = table.loc[table["verdict"] == "keep", "cluster"]
    next_text = (
        f"scloo.get.verdicts(adata, {arguments}) for reasons; scloo.get.borders(adata, {arguments}) for marker genes"
    )
    if (table["verdict"] == "split").any():
        next_text += f"; check {key!r} for the markers of the split clusters"
    lines = [
        ("Checked", f"{check.name} ({format_count(len(table), 'cluster')}); revised labels in adata.obs[{key!r}]"),
        *format_verdict_warnings(check, checked_labels),
        *format_flag_lines(check),
        *format_batch_lines(check),
        *([("Keep", format_optional_list(kept, format_count(len(kept), "cluster")))] if len(kept) else []),
        *format_gradient_lines(check),
        ("Next", next_text),
    ]
    return format_report_lines(lines)


def format_verdict_warnings(check: StoredClustering, checked_labels: pd.Categorical) -> list[tuple[str, str]]:
    """Return the report lines on the clusters to merge or split, and on those that are too small or unstable."""
    by_verdict = {verdict: check.clusters[check.clusters["verdict"] == verdict] for verdict in ("keep", "split")}
    is_scattered = check.clusters.reindex(columns=["is_scattered"], fill_value=False)["is_scattered"]
    unsure = format_list(check.clusters.loc[(check.clusters["verdict"] == "unsure") & ~is_scattered, "cluster"])
    scattered = format_list(check.clusters.loc[is_scattered, "cluster"])
    unstable = format_unstable_clusters(by_verdict["keep"])
    lines = {
        "Merge": format_list(_describe_merges(check, checked_labels), separator="; "),
        "Split": format_list(_format_split(row, check) for row in by_verdict["split"].itertuples()),
        "Unsure": unsure and f"{unsure}: too few cells to judge",
        "Scattered": scattered and f"{scattered}: spread among other clusters, so no population",
        "Doubt": unstable and f"kept, but {unstable}",
    }
    return [(title, text) for title, text in lines.items() if text]


def _describe_merges(check: StoredClustering, checked_labels: pd.Categorical) -> list[str]:
    """List the original clusters of each category of `checked_labels` that has several."""
    pairs = pd.DataFrame({"cluster": check.labels, "merged": checked_labels}).dropna().drop_duplicates()
    pairs = check.clusters[["cluster", "n_parts"]].merge(pairs, on="cluster")
    pairs["name"] = pairs["cluster"].mask(pairs["n_parts"] > 1, "part of " + pairs["cluster"])
    groups = [list(names) for _, names in pairs.groupby("merged", observed=True)["name"]]
    return [f"{first} with {format_conjunction(others)}" for first, *others in groups if others]


def format_short_verdicts(check: StoredClustering) -> list[str]:
    """Return a short label for each cluster's verdict, for figures."""
    borders = check.borders[~is_undecided(check.borders)].sort_values("strength")
    texts = []
    for row in check.clusters.itertuples():
        cluster_borders = borders[(borders["a"] == row.cluster) | (borders["b"] == row.cluster)]
        neighbors = cluster_borders["a"].where(cluster_borders["a"] != row.cluster, cluster_borders["b"])
        caveats = [
            f"{kind} with {neighbors[cluster_borders['kind'] == kind].iloc[0]}"
            for kind in ("batch", "gradient")
            if kind in set(cluster_borders["kind"])
        ]
        by_verdict = {
            "merge": f"merge with {row.partner}",
            "split": f"split in {row.n_parts}",
            "unsure": "scattered" if getattr(row, "is_scattered", False) else "too few cells",
        }
        texts.append(
            by_verdict.get(row.verdict) or "; ".join(["keep", *caveats[:1]]).replace("batch with", "other batches than")
        )
    return texts
