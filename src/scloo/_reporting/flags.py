"""Text for the flags of clusters and the drivers of borders."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from scloo._flags.tables import GENE_FLAGS, TECHNICAL_DRIVERS, split_flags
from scloo._reporting.formatting import (
    find_separated_groups,
    format_conjunction,
    format_list,
    format_optional_list,
    get_batch_nouns,
)
from scloo._store.result import StoredClustering

FLAG_LABELS = {
    "doublet": "doublets",
    "mitochondrial": "mitochondrial fraction",
    "library_size": "library size",
    "cell_cycle": "cell cycle",
    "few_genes": "a few genes",
    "single_batch": "single batch",
}
_FLAG_EXPLANATIONS = {
    "mitochondrial": "it differs mainly in its mitochondrial fraction",
    "library_size": "it differs mainly in library size",
    "cell_cycle": "it differs mainly in cell cycle genes",
    "few_genes": "it differs in only a few genes",
}


def has_population_gap(clustering: StoredClustering) -> bool:
    """Return whether a gap without a technical driver separates the cells.

    Doublets lie between their parents, which then share no border. The parents count as separated unless other clusters
    connect them.
    """
    if clustering.borders["is_gap"].any():
        return True
    doublets = clustering.doublets
    groups = find_separated_groups(clustering) if len(doublets) else []
    return any((a in group) != (b in group) for a, b in doublets[["parent_a", "parent_b"]].values for group in groups)


def format_flag_labels(clustering: StoredClustering) -> list[str]:
    """Return a short text with the flags of each cluster, for figures; "" if it has none."""
    return [
        ", ".join(_format_flag(flag, row) for flag in split_flags(row.flags))
        for row in clustering.clusters.itertuples()
    ]


def _format_flag(flag: str, row: Any) -> str:
    return f"doublets of {row.parent_a} and {row.parent_b}" if flag == "doublet" else FLAG_LABELS[flag]


def format_flag_sentence(row: Any, clustering: StoredClustering) -> str:
    """Return a sentence, with a leading space, that names and explains the flags in `row` of `clustering.clusters`."""
    explanations = _FLAG_EXPLANATIONS | {"doublet": f"it looks like the sum of {row.parent_a} and {row.parent_b}"}
    if "batch_key" in clustering.params:
        explanations["single_batch"] = f"it comes from one {get_batch_nouns(clustering.params)[0]}"
    return "".join(f" Flagged {flag}: {explanations[flag]}." for flag in split_flags(row.flags))


def format_flag_warning(clustering: StoredClustering) -> str:
    """Return the flagged clusters and the gaps with a technical driver; "" if there are none."""
    borders = clustering.borders
    flagged = clustering.clusters.assign(label=format_flag_labels(clustering)).query("label != ''")
    groups = [
        f"{format_conjunction(names)} ({label})" for label, names in flagged.groupby("label", sort=False)["cluster"]
    ]
    clauses = []
    if groups:
        clauses.append(f"may not be {'a cell type' if len(flagged) == 1 else 'cell types'}: {format_list(groups)}")
    for driver in (driver for driver in TECHNICAL_DRIVERS if driver != "doublet"):
        gaps = borders[(borders["kind"] == "gap") & (borders["driver"] == driver)]
        if pairs := [f"{a} vs {b}" for a, b in zip(gaps["a"], gaps["b"], strict=True)]:
            clauses.append(f"separated only by {FLAG_LABELS[driver]}: {format_list(pairs)}")
    return "; ".join(clauses)


def format_unassessed_flags(clustering: StoredClustering) -> str:
    """Return the gene-based flags and the clusters that could not be assessed; "" if there are none."""
    clusters = clustering.clusters
    unassessed = [set(split_flags(text)) & set(GENE_FLAGS) for text in clusters["not_assessed"]]
    unavailable = set.intersection(*unassessed)
    if len(unavailable) == len(GENE_FLAGS):
        return "quality, doublets and cell cycle, which need more unscaled genes or cells"
    omissions = [FLAG_LABELS[flag] for flag in GENE_FLAGS if flag in unavailable]
    if small := [name for name, flags in zip(clusters["cluster"], unassessed, strict=True) if flags != unavailable]:
        omissions.append(f"{format_optional_list(small, f'{len(small)} clusters')} (too few cells)")
    return format_conjunction(omissions) if omissions else ""


def format_flag_lines(clustering: StoredClustering) -> Iterator[tuple[str, str]]:
    """Yield the report line on flags. A single cluster has nothing to be compared with."""
    if len(clustering.clusters) > 1:
        is_assessed = clustering.clusters["flags"].notna().any()
        unassessed = format_unassessed_flags(clustering)
        clauses = [
            format_flag_warning(clustering) or "none" * int(is_assessed),
            unassessed and f"not assessed: {unassessed}",
        ]
        yield "Flags", "; ".join(filter(None, clauses))
