"""The methods paragraph for a paper, generated from the stored parameters."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from scloo._reporting.formatting import format_count, get_display_kinds
from scloo._store.result import StoredClustering
from scloo._store.validation_result import StoredValidation
from scloo.methods._weighted_pca import WeightedPCA

_SCHEME_DESCRIPTIONS = {
    "importance": "by rank aggregation over {} (Visser and Datta, arXiv 2407.03467)",
    "winners": "by aggregating the winners of each size over {} (Visser and Datta, arXiv 2407.03467)",
    "balanced": "by rank aggregation over {} (Visser and Datta, arXiv 2407.03467) at a size set by scloo's tree",
    "support": "as the clustering with the most well-separated, stable cluster borders",
}
_VERDICT_DESCRIPTIONS = {"keep": "to keep", "merge": "to merge", "split": "to split", "unsure": "too small to judge"}


def format_validation_methods(stored: StoredValidation) -> str:
    """Return the methods paragraph for a ranked validation."""
    pick = stored.get_clustering()
    measures = stored.measures
    params = stored.params
    ranking_params = stored.ranking["params"]
    reclustered = measures[measures["reclustered"]]
    methods_text = "; ".join(
        _format_method(str(name), rows) for name, rows in reclustered.groupby("method", observed=True, sort=False)
    )
    selection_text = (
        "by the authors"
        if "pick" in ranking_params
        else _SCHEME_DESCRIPTIONS[ranking_params["scheme"]].format(", ".join(ranking_params["measures"]))
    )
    name = pick.name.removeprefix(f"{stored.key}_")
    return " ".join(
        [
            f"Cells were clustered with {_format_software(params)}.",
            *(_format_compared_input(stored) if "combinations" in stored.entry else _format_input(pick)),
            f"We compared {format_count(len(reclustered), 'clustering')}: {methods_text}.",
            *_format_gene_weights(reclustered, params),
            _format_folds(params, "the clustering was repeated"),
            f"The final clustering ({name}, {format_count(len(pick.clusters), 'cluster')}) "
            f"was chosen {selection_text}.",
            *_format_border_tests(pick),
        ]
    )


def format_check_methods(check: StoredClustering) -> str:
    """Return the methods paragraph for a result of `tl.check_clusters`."""
    counts = check.clusters["verdict"].value_counts()
    verdicts = ", ".join(
        f"{counts[name]} {description}" for name, description in _VERDICT_DESCRIPTIONS.items() if name in counts
    )
    return " ".join(
        [
            f"The clusters of '{check.name}' (n = {len(check.clusters)}) were checked with "
            f"{_format_software(check.params)}.",
            *_format_input(check),
            _format_folds(check.params, "the rest were clustered by scloo's tree"),
            *_format_border_tests(check),
            f"The verdicts were: {verdicts}.",
        ]
    )


def _format_gene_weights(measures: Any, params: Mapping[str, Any]) -> Iterator[str]:
    """Yield a sentence if a tree clustered a refitted `WeightedPCA`, whose parameters differ from a plain PCA's."""
    tree_parameters = [json.loads(text) for text in measures.loc[measures["nested"], "params"]]
    if params["refitted"] == "pca" and any(names.keys() == vars(WeightedPCA()).keys() for names in tree_parameters):
        yield "For the tree, genes were standardised and weighted by their Moran's I before the PCA."


def _format_software(params: Mapping[str, Any]) -> str:
    return f"scloo {params['scloo_version']} ({', '.join(params['versions'])}), with random seed {params['rng']}"


def _format_compared_input(stored: StoredValidation) -> Iterator[str]:
    params = stored.params
    combinations = stored.entry["combinations"]

    def format_values(column: str) -> str:
        return " or ".join(str(value) for value in sorted(set(combinations[column])) if value)

    sources = format_values("use_rep")
    source_text = f"{sources}, held fixed" if sources else "a PCA that was refitted in each fold"
    neighbors = format_values("n_neighbors")
    neighbor_text = neighbors and f", with {neighbors} nearest neighbours by {params['graph_metric'].title()} distance"
    batch_text = f", predicted across '{params['batch_key']}'" if "batch_key" in params else ""
    yield (
        f"The {stored.get_clustering().n_cells:,} cells were represented by {format_values('n_pcs')} dimensions of "
        f"{source_text}{neighbor_text}. These settings were compared at matched numbers of clusters, by the fraction "
        f"of the {params['explained']}' variance that the clusters explain{batch_text}."
    )


def _format_input(clustering: StoredClustering) -> Iterator[str]:
    params = clustering.params
    n_cells = clustering.n_cells
    restriction_text = (
        f" labelled {', '.join(params['restrict_to_clusters'])} in '{params['restrict_to']}'"
        if "restrict_to" in params
        else ""
    )
    genes = f"{params['n_genes']:,} genes" if "n_genes" in params else "the genes"
    layer = f" in the layer '{params['layer']}'" if "layer" in params else ""
    representation = (
        f"{params['n_pcs']} principal components of {genes}{layer}, which were refitted in each fold"
        if params["refitted"] == "pca"
        else f"{params['n_pcs']} dimensions of the embedding '{params['use_rep']}', which was held fixed"
    )
    yield (
        f"The {n_cells:,} cells{restriction_text} were represented by {representation}, "
        f"with {params['n_neighbors']} nearest neighbours by {params['graph_metric'].title()} distance."
    )


def _format_method(name: str, rows: Any) -> str:
    """Describe the citations, parameters and range of the method `name`, from its `rows` of the table `measures`."""
    citations = dict.fromkeys(citation for text in rows["citations"] for citation in text.split("; ") if citation)
    parameter_sets = [json.loads(text) for text in rows["params"]]
    values_by_parameter = {
        parameter: dict.fromkeys(str(parameters.get(parameter)) for parameters in parameter_sets)
        for parameter in parameter_sets[0]
    }
    settings = [
        f"{parameter}={' or '.join(values)}"
        for parameter, values in values_by_parameter.items()
        if set(values) - {"None", "False"}
    ]
    by_resolution = rows["resolution"].notna().all()
    minimum, maximum = rows["resolution" if by_resolution else "n_clusters"].agg(["min", "max"])
    range_text = f"{minimum:g}" if minimum == maximum else f"{minimum:g} to {maximum:g}"
    details = f" ({'; '.join([*citations, *filter(None, [', '.join(settings)])])})" if citations or settings else ""
    return f"{name}{details} " + (f"at resolution {range_text}" if by_resolution else f"with {range_text} clusters")


def _format_folds(params: Mapping[str, Any], refit_text: str) -> str:
    """Describe the resampling. `refit_text` is the clause on what was done with the remaining cells."""
    is_grouped = "groupby" in params
    held_out_text = (
        f"one group of '{params['groupby']}' was"
        if is_grouped
        else format_count(params["leave_out"], "cell was", "cells were")
    )
    return (
        f"In each of {format_count(params['n_folds'], 'fold')}, {held_out_text} left out and {refit_text}; a cluster's "
        "stability is its mean Jaccard index with the most similar cluster of a fold (Hennig 2007)."
    )


def _format_border_tests(clustering: StoredClustering) -> Iterator[str]:
    if clustering.borders.empty:
        return
    kind_counts = get_display_kinds(clustering.borders).value_counts()
    descriptions = {
        "gap": "gap",
        "gradient": "gradient",
        "undecided": "too few cells to tell which",
        "batch": "confounded with batch",
        "none": "without a reproducible difference",
    }
    counts_text = ", ".join(
        f"{description}: {kind_counts[kind]}" for kind, description in descriptions.items() if kind in kind_counts
    )
    batch_text = f", and checked against '{clustering.params['batch_key']}'" if "batch_key" in clustering.params else ""
    yield (
        "Borders between neighbouring clusters were tested for a gap along a cross-fitted linear discriminant, at a "
        f"false discovery rate of 0.05 (Benjamini and Hochberg 1995){batch_text} ({counts_text})."
    )
