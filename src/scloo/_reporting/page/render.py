"""Assembly of the page's content from a stored result, and its rendering."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from scloo._flags.tables import split_flags
from scloo._input.markers import MarkerStatistics
from scloo._input.plot_data import find_plot_embedding
from scloo._reporting.border_tree import build_border_tree, find_tree_links
from scloo._reporting.flags import FLAG_LABELS, format_flag_warning, format_unassessed_flags
from scloo._reporting.formatting import (
    STABILITY_THRESHOLD,
    format_batch_warning,
    format_cell_subset_note,
    format_count,
    get_batch_nouns,
    is_compared_across_batches,
)
from scloo._reporting.methods_text import format_check_methods, format_validation_methods
from scloo._reporting.page import figures, summary, tables
from scloo._reporting.page.partitions import get_hex_colors, make_check_partitions, make_level_partitions
from scloo._reporting.report import format_doubt_warning
from scloo._reporting.verdicts import format_verdict_warnings
from scloo._store.result import StoredClustering
from scloo._store.validation_result import StoredValidation

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

_N_MARKERS = 5


def render_validation_page(stored: StoredValidation, basis: str | None, gene_symbols: str | None) -> str:
    """Return the page on the pick of a ranked validation."""
    pick = stored.get_clustering()
    return _render_page(
        stored.adata,
        pick,
        make_level_partitions(stored, pick),
        basis,
        gene_symbols,
        title=f"{format_count(len(pick.clusters), 'cluster')} in {pick.n_cells:,} cells",
        summary=summary.summarize_validation(stored, pick),
        tree_links=find_tree_links(stored, pick),
        findings=[("Doubt", format_doubt_warning(pick))],
        ranking=tables.build_method_table(stored),
        methods_text=format_validation_methods(stored),
    )


def render_check_page(
    adata: AnnData, check: StoredClustering, revised_labels: pd.Categorical, basis: str | None, gene_symbols: str | None
) -> str:
    """Return the page on a checked column. `revised_labels` are its labels after the merges and splits."""
    return _render_page(
        adata,
        check,
        make_check_partitions(adata, check, revised_labels),
        basis,
        gene_symbols,
        title=f"Check of the clusters in {check.name}",
        summary=summary.summarize_check(check),
        tree_links=None,
        findings=format_verdict_warnings(check, revised_labels),
        ranking=None,
        methods_text=format_check_methods(check),
    )


def _render_page(
    adata: AnnData,
    clustering: StoredClustering,
    partitions: Sequence[figures.Partition],
    basis: str | None,
    gene_symbols: str | None,
    *,
    tree_links: Sequence[tuple[str, str, float]] | None,
    findings: Sequence[tuple[str, str]],
    **context: Any,
) -> str:
    """Render the template with `context` and the content that both kinds of page share.

    `partitions` are the panels of the embedding, and `findings` the `(title, text)` pairs that precede the flags.
    `tree_links` are passed to `build_border_tree`.
    """
    embedding = find_plot_embedding(adata, basis)
    if embedding is None and np.shape(adata.obsm.get(clustering.params.get("use_rep"), ()))[1:] >= (2,):
        embedding = find_plot_embedding(adata, clustering.params["use_rep"])
    statistics = MarkerStatistics.read_for_clustering(adata, clustering.labels, clustering.params, gene_symbols)
    marker_indices = statistics.find_cluster_marker_indices(_N_MARKERS) if statistics else {}
    markers = {name: statistics.get_gene_names(genes) for name, genes in marker_indices.items() if statistics}
    order, merges = build_border_tree(clustering, tree_links)
    batch_nouns = get_batch_nouns(clustering.params) if is_compared_across_batches(clustering) else None
    findings = [*findings, ("Flags", format_flag_warning(clustering))]
    if batch_nouns:
        findings.append((batch_nouns[1].title(), format_batch_warning(clustering)))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("scloo._reporting.page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.globals.update(format_count=format_count, FLAG_LABELS=FLAG_LABELS)
    return environment.get_template("page.html").render(
        context,
        is_check="verdict" in clustering.clusters,
        findings=[(title, text) for title, text in findings if text],
        note=format_cell_subset_note(clustering),
        basis=embedding and embedding.name,
        embedding=figures.build_embedding(embedding.coordinates, partitions) if embedding and partitions else None,
        clusters=tables.build_cluster_rows(clustering, markers),
        colors=get_hex_colors(adata, clustering),
        stability_threshold=STABILITY_THRESHOLD,
        flags=dict.fromkeys(flag for flags in clustering.clusters["flags"] for flag in split_flags(flags)),
        unassessed=format_unassessed_flags(clustering),
        batch_nouns=batch_nouns,
        has_markers=any(markers.values()),
        is_scaled=statistics is not None and statistics.means.min() < 0,
        dot_plots=figures.build_dot_plots(statistics, marker_indices, order) if statistics else [],
        tree=figures.build_tree(order, merges, is_stored_tree=tree_links is not None) if merges else None,
    )
