"""The three sentences that open the page: the result, its separation, and its stability."""

from __future__ import annotations

from scloo._flags.tables import split_flags
from scloo._reporting.flags import has_population_gap
from scloo._reporting.formatting import (
    STABILITY_THRESHOLD,
    find_separated_groups,
    format_border_pairs,
    format_conjunction,
    format_count,
    is_unstable,
)
from scloo._store.result import StoredClustering
from scloo._store.validation_result import StoredValidation

_VERDICT_PHRASES = {
    "keep": "can be kept",
    "merge": "should be merged",
    "split": "should be split",
    "unsure": "cannot be judged",
}


def summarize_validation(stored: StoredValidation, pick: StoredClustering) -> list[str]:
    """Return three sentences on the pick of a ranked validation."""
    selector = "the analyst" if "pick" in stored.ranking["params"] else "scloo"
    result = (
        f"The {pick.n_cells:,} cells form {format_count(len(pick.clusters), 'cluster')} in {pick.name}, "
        f"which {selector} selected from {format_count(len(stored.measures), 'clustering')}."
    )
    return [result, _describe_separation(pick), _describe_stability(pick)]


def summarize_check(check: StoredClustering) -> list[str]:
    """Return three sentences on a checked column."""
    counts = check.clusters["verdict"].value_counts()
    verdicts = [f"{counts[verdict]} {phrase}" for verdict, phrase in _VERDICT_PHRASES.items() if verdict in counts]
    result = (
        f"Of {format_count(len(check.clusters), 'cluster')} in {check.name} ({check.n_cells:,} cells), "
        f"{format_conjunction(verdicts)}."
    )
    return [result, _describe_separation(check), _describe_stability(check)]


def _describe_separation(clustering: StoredClustering) -> str:
    if len(clustering.clusters) == 1:
        is_split = "split" in set(clustering.clusters.get("verdict", ()))
        return "It contains distinct groups of cells." if is_split else "There is no evidence of discrete clusters."
    if clustering.borders.empty:
        return "The version of scloo that made this result did not test whether the clusters are separated."
    if not has_population_gap(clustering):
        return "There is no evidence that these clusters are discrete, so they may be parts of one continuum."
    n_groups = len(find_separated_groups(clustering))
    n_gradients = len(format_border_pairs(clustering.borders, "gradient"))
    gradients = f", and {format_count(n_gradients, 'pair of clusters differs', 'pairs of clusters differ')} gradually"
    return f"They make up {n_groups} discrete populations, with few cells between them{gradients * bool(n_gradients)}."


def _describe_stability(clustering: StoredClustering) -> str:
    clusters = clustering.clusters
    stability = clusters["stability"].dropna()
    if len(clusters) == 1:
        return "Stability and marker genes need at least two clusters to compare."
    if stability.empty:
        return "Their stability was not measured, as these labels come from outside scloo."
    n_unstable = int(is_unstable(stability).sum())
    n_flagged = sum(bool(split_flags(flags)) for flags in clusters["flags"])
    unstable_text = format_count(n_unstable, "cluster is", "clusters are") if n_unstable else "no cluster is"
    flagged_text = f", and {format_count(n_flagged, 'is', 'are')} flagged for a possible technical cause"
    return (
        f"Their mean stability is {stability.mean():.2f} out of 1 after reclustering with cells left out; "
        f"{unstable_text} unstable (below {STABILITY_THRESHOLD}){flagged_text * bool(n_flagged)}."
    )
