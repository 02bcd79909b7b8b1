"""Formatting helpers shared by reports and figures."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from scloo._separation.density_gap import SIGNIFICANCE_LEVEL
from scloo._store.result import StoredClustering

if TYPE_CHECKING:
    import pandas as pd

# Separates real types from slices of one population under our folds; see `tests/benchmarks/verdicts.py stability`.
STABILITY_THRESHOLD = 0.6
# At this valley depth, the density between two clusters is so low that "gradient" would mislead.
_MIN_UNDECIDED_DEPTH = 0.9
_MIN_REPLICATING_BATCHES = 2
_MIN_WRAP_WIDTH = 20
# A longer list that needs no action is left to the tables. A list that needs action is always printed in full.
_MAX_OPTIONAL_LIST_LENGTH = 200
NO_EVIDENCE_MESSAGE = (
    "There is no evidence of discrete clusters: no gap separates these cells. They are one population, or a continuum "
    "on which any border is arbitrary."
)


def format_count(number: int, noun: str, plural: str | None = None) -> str:
    """Return `number` followed by `noun` or its `plural` (default: `noun` + "s")."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def remove_line_breaks(name: object) -> str:
    """Return `str(name)` with line breaks replaced by spaces."""
    return " ".join(str(name).splitlines())


def format_list(items: Iterable[object], *, separator: str = ", ") -> str:
    """Join all `items`, with semicolons instead of commas if a name contains a comma."""
    texts = list(map(remove_line_breaks, items))
    return ("; " if separator == ", " and any("," in text.split("(")[0] for text in texts) else separator).join(texts)


def format_optional_list(items: Iterable[object], fallback: str, *, separator: str = ", ") -> str:
    """Join all `items`, or return `fallback` if the text would be too long to read."""
    text = format_list(items, separator=separator)
    return text if len(text) <= _MAX_OPTIONAL_LIST_LENGTH else fallback


def format_conjunction(items: Iterable[object]) -> str:
    """Join `items` as "a, b and c"."""
    *leading, last = map(remove_line_breaks, items)
    return f"{format_list(leading)} and {last}" if leading else last


def format_report_lines(lines: Iterable[tuple[str, str]]) -> str:
    """Format `(title, text)` pairs as lines with aligned texts."""
    return "\n".join(f"{title + ':':<10} {remove_line_breaks(text)}" for title, text in lines)


def wrap_text(text: str, width: int) -> str:
    """Wrap `text` to lines of at most `width` characters."""
    return "\n".join(textwrap.wrap(text, max(width, _MIN_WRAP_WIDTH)))


def is_undecided(borders: pd.DataFrame) -> pd.Series:
    """Return a mask of the gradients with a deep density valley but too few cells for a significant gap test."""
    return (
        (borders["kind"] == "gradient")
        & (borders["depth"] >= _MIN_UNDECIDED_DEPTH)
        & (borders["pvals_adj"] >= SIGNIFICANCE_LEVEL)
    )


def get_display_kinds(borders: pd.DataFrame) -> pd.Series:
    """Return the `kind` of each border, with "undecided" where `is_undecided` holds."""
    return borders["kind"].mask(is_undecided(borders), "undecided")


def is_unstable(stability: Any) -> Any:
    """Return whether `stability`, rounded as it is printed, is below `STABILITY_THRESHOLD`."""
    return np.round(stability, 2) < STABILITY_THRESHOLD


def format_border_pairs(borders: pd.DataFrame, kind: str) -> list[str]:
    """Return "a vs b" for each border of `kind` that is not undecided, in order of increasing strength."""
    selected = borders[(borders["kind"] == kind) & ~is_undecided(borders)].sort_values("strength")
    return [f"{a} vs {b}" for a, b in zip(selected["a"], selected["b"], strict=True)]


def format_gradient_lines(clustering: StoredClustering) -> Iterator[tuple[str, str]]:
    """Yield the report line on gradients, if there are any."""
    borders = clustering.borders
    if "verdict" in (clusters := clustering.clusters):
        # The borders of a cluster that merges or splits are not those of the revised labels.
        kept = list(clusters.loc[clusters["verdict"] == "keep", "cluster"])
        borders = borders[borders["a"].isin(kept) & borders["b"].isin(kept)]
    if pairs := format_border_pairs(borders, "gradient"):
        names = format_optional_list(pairs, f"{len(pairs)} pairs, listed by get.borders")
        yield "Gradients", f"different, but joined by intermediate cells, so the exact border is arbitrary: {names}"


def format_unstable_clusters(clusters: pd.DataFrame) -> str:
    """Return a clause that lists the unstable rows of `clusters`, least stable first; "" if there are none."""
    unstable = clusters[is_unstable(clusters["stability"])].sort_values("stability", kind="stable")
    names = format_list(
        f"{row.cluster} ({format_count(row.size, 'cell')}, stability {row.stability:.2f})"
        for row in unstable.itertuples()
    )
    return names and f"unstable when cells are left out: {names}"


def select_populations(clustering: StoredClustering) -> pd.DataFrame:
    """Return the rows of `clustering.clusters` without scattered labels, which have no borders."""
    clusters = clustering.clusters
    return clusters[~clusters["is_scattered"]] if "is_scattered" in clusters else clusters


def find_separated_groups(clustering: StoredClustering) -> list[list[str]]:
    """Return the groups of clusters that are separated by gaps, in order of decreasing cell count.

    Doublets and scattered labels belong to no group, as they would connect their parents.
    """
    sizes = select_populations(clustering).set_index("cluster")["size"]
    sizes = sizes.drop(clustering.doublets["cluster"], errors="ignore")
    borders = clustering.borders[clustering.borders["driver"] != "doublet"]
    groups = {name: [name] for name in sizes.index}
    gaps = borders[borders["is_gap"]]
    for a, b in (
        borders[~borders["is_gap"] & ~is_undecided(borders)].sort_values("strength")[["a", "b"]].itertuples(index=False)
    ):
        # Never merge across a gap: a cluster too small for the gap test could otherwise connect both sides.
        merged = groups[a] + groups[b]
        if groups[a] is not groups[b] and not (gaps["a"].isin(merged) & gaps["b"].isin(merged)).any():
            groups |= dict.fromkeys(merged, merged)
    unique_groups = {id(group): sorted(group, key=list(sizes.index).index) for group in groups.values()}
    return sorted(unique_groups.values(), key=lambda group: -sizes[group].sum())


def get_batch_nouns(params: Mapping[str, Any]) -> tuple[str, str]:
    """Return the singular and plural noun for a batch: from `batch_key` if it is a known noun, or else "batch"."""
    name = str(params["batch_key"]).lower().removesuffix("_id").removesuffix("s")
    is_known_noun = name in ("donor", "patient", "sample", "subject", "individual", "replicate", "condition")
    return (name, f"{name}s") if is_known_noun else ("batch", "batches")


def count_batches(clustering: StoredClustering) -> pd.DataFrame:
    """Return, by cluster name, the number of batches in which it is `replicated`, and in which it was `assessed`."""
    table = clustering.replication
    n_batches = table["batch"].nunique()
    counts = table.assign(assessed=table["status"] != "too few", replicated=table["status"] == "borne out")
    counts = counts.groupby("cluster", sort=False)[["replicated", "assessed"]].sum()
    # A cluster seen in at most one batch is not replicated, even if all other batches are too small to assess.
    is_unreplicated = counts["replicated"] < min(_MIN_REPLICATING_BATCHES, n_batches)
    return counts.assign(assessed=counts["assessed"].mask(is_unreplicated, n_batches))


def _count_batches_of_distinct_clusters(clustering: StoredClustering) -> pd.DataFrame:
    """Return `count_batches` without the clusters to merge, which have no border to replicate."""
    clusters = clustering.clusters
    merged = clusters.loc[clusters["verdict"] == "merge", "cluster"] if "verdict" in clusters else []
    return count_batches(clustering).drop(merged, errors="ignore")


def is_compared_across_batches(clustering: StoredClustering) -> bool:
    """Return whether `clustering` has several clusters, and was checked against batches."""
    return "replication" in clustering.tables and len(clustering.clusters) > 1


def format_batch_warning(clustering: StoredClustering) -> str:
    """Return the borders confounded with batch and the clusters that do not replicate; "" if there are none."""
    if not is_compared_across_batches(clustering):
        return ""
    noun, plural = get_batch_nouns(clustering.params)
    counts = _count_batches_of_distinct_clusters(clustering)
    incomplete = counts[counts["replicated"] < counts["assessed"]]
    incomplete = incomplete.iloc[
        np.argsort((incomplete["replicated"] / incomplete["assessed"]).to_numpy(), kind="stable")
    ]
    clauses = []
    for (n_replicated, n_assessed), rows in incomplete.groupby(["replicated", "assessed"], sort=False):
        names = format_conjunction(rows.index)
        subject = f"cluster {names} is" if len(rows) == 1 else f"clusters {names} are"
        clauses.append(f"{subject} replicated in {n_replicated} of {format_count(n_assessed, noun, plural)}")
    if pairs := format_border_pairs(clustering.borders, "batch"):
        clauses.insert(0, f"from different {plural}, so possibly a batch effect: {format_list(pairs)}")
    elif 0 < len(incomplete) < len(counts):
        clauses.append(f"the other clusters in every {noun} with enough cells")
    return "; ".join(clauses)


def format_batch_lines(clustering: StoredClustering) -> Iterator[tuple[str, str]]:
    """Yield the report line on replication across batches, if there are batches."""
    if not is_compared_across_batches(clustering):
        return
    noun, plural = get_batch_nouns(clustering.params)
    n_batches = clustering.replication["batch"].nunique()
    n_replicated = _count_batches_of_distinct_clusters(clustering)["replicated"]
    total_text = format_count(n_batches, noun, plural)
    if n_replicated.empty:
        text = f"no cluster is distinct enough to compare between {plural}"
    elif n_replicated.min() == n_batches:
        text = f"each cluster is replicated in {n_batches} of {total_text}"
    else:
        text = (
            f"each cluster is replicated in at least {n_replicated.min()} of {total_text}; "
            "the others have too few cells"
        )
    yield plural.title(), format_batch_warning(clustering) or text


def format_cell_subset_note(clustering: StoredClustering) -> str:
    """Return a note on the measured cells if `restrict_to` was used or cells were dropped, and otherwise ""."""
    params = clustering.params
    n_measured = clustering.n_cells
    names = format_list(params["restrict_to_clusters"]) if "restrict_to" in params else ""
    restriction_text = names and f" of {'cluster ' * names[0].isdigit()}{names}"
    note = f"figures describe the {n_measured:,} cells{restriction_text}"
    if clustering.n_dropped:
        return f"{note} that were measured; {clustering.n_dropped:,} were dropped since"
    return note if restriction_text else ""
