"""Geometry of the page's SVG figures, in pixels. The templates write the markup, and escape all names."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from scloo._input.gene_sample import sample_cluster_cells
from scloo._reporting.border_tree import BorderMerge
from scloo._utils.types import Floats, Ints

if TYPE_CHECKING:
    from scloo._input.markers import MarkerStatistics

# The embedding shows a uniform sample, which preserves density, plus enough cells of each cluster to keep it visible.
_UNIFORM_SAMPLE_SIZE = 20_000
_MIN_CELLS_PER_CLUSTER = 20
_EMBEDDING_SIZE = 1000
_MAX_ANNOTATED_CLUSTERS = 40
# If any name is longer, the clusters are numbered on the embedding and named in its legend.
_MAX_ANNOTATION_LENGTH = 3
# The annotation of a compact cluster is raised by this distance, or it would cover the cells.
_ANNOTATION_OFFSET = 36
_MAX_DOT_PLOT_ROWS = 24
_MAX_DOT_PLOT_COLUMNS = 48
_MAX_DOT_PLOT_GENES_PER_CLUSTER = 4
_ROW_HEIGHT = 20
_TREE_WIDTH = 260
_TICK_MARGIN = 14  # half the width of a tick label


@dataclass(frozen=True)
class Partition:
    """A clustering to draw on the embedding."""

    title: str
    name: str
    clusters: Sequence[str]
    codes: Ints  # (n_cells,) indices into `clusters`; -1 for cells that are not drawn
    colors: Sequence[str]  # a hexadecimal color per cluster


def build_embedding(coordinates: Floats, partitions: Sequence[Partition]) -> dict[str, Any] | None:
    """Return a panel per partition, all with the same sample of `coordinates`, (n_cells, 2); `None` if it is empty."""
    is_drawn = np.isfinite(coordinates).all(axis=1) & np.any([part.codes >= 0 for part in partitions], axis=0)
    if not is_drawn.any():
        return None
    samples = [sample_cluster_cells(np.where(is_drawn, 0, -1), 1, _UNIFORM_SAMPLE_SIZE)] + [
        sample_cluster_cells(np.where(is_drawn, part.codes, -1), len(part.clusters), _MIN_CELLS_PER_CLUSTER)
        for part in partitions
    ]
    cells = np.unique(np.concatenate(samples))
    points = coordinates[cells] - coordinates[cells].min(axis=0)
    extent = points.max(axis=0)
    points = (points - extent / 2) / (extent.max() or 1) * (1, -1)
    pixels = np.rint((points + 0.5) * _EMBEDDING_SIZE).astype(np.int64)
    return {
        "n_drawn": len(cells),
        "n_cells": int(is_drawn.sum()),
        "point_size": round(float(np.clip(500 / math.sqrt(len(cells)), 4, 20)), 1),
        "panels": [_build_embedding_panel(pixels, part.codes[cells], part) for part in partitions],
    }


def _build_embedding_panel(points: Ints, codes: Ints, partition: Partition) -> dict[str, Any]:
    """Return the SVG path and the annotation of each cluster. `points` and `codes` describe the sampled cells."""
    is_annotated = len(partition.clusters) <= _MAX_ANNOTATED_CLUSTERS
    is_numbered = max(map(len, partition.clusters)) > _MAX_ANNOTATION_LENGTH
    clusters = []
    for index, (name, color) in enumerate(zip(partition.clusters, partition.colors, strict=True)):
        if len(members := points[codes == index]):
            # The cell nearest to the median lies inside the cluster, even if that is curved or has two parts.
            x, y = members[np.abs(members - np.median(members, axis=0)).sum(axis=1).argmin()]
            clusters.append(
                {
                    "name": name,
                    "color": color,
                    "size": len(members),
                    "path": "".join(f"M{x} {y}h0" for x, y in members.tolist()),
                    "annotation": _make_letter_code(index) if is_numbered else name,
                    "x": x,
                    "y": y - _ANNOTATION_OFFSET * (np.median(np.abs(members - (x, y))) < _ANNOTATION_OFFSET / 2),
                }
            )
    return {
        "title": partition.title,
        "name": partition.name,
        "clusters": clusters,
        "is_annotated": is_annotated,
        "has_legend": is_annotated and is_numbered,
    }


def _make_letter_code(index: int) -> str:
    """Return "a" to "z", then "aa" and so on. Numbers could be mistaken for cluster names."""
    quotient, remainder = divmod(index, 26)
    return (_make_letter_code(quotient - 1) if quotient else "") + chr(ord("a") + remainder)


def build_dot_plots(
    statistics: MarkerStatistics, markers: Mapping[str, Sequence[int]], order: Sequence[str]
) -> list[dict[str, Any]]:
    """Return dot plots of the clusters in `order`, whose `markers` are gene indices.

    Many clusters are divided into blocks, each with its own genes, so that the size is linear in their number. Each
    gene's mean is min-max scaled over all clusters.
    """
    names = [name for name in order if name in markers]
    if not names:
        return []
    rows = statistics.clusters.get_indexer(names)
    plots = []
    for block in np.array_split(np.arange(len(names)), math.ceil(len(names) / _MAX_DOT_PLOT_ROWS)):
        n_genes = min(_MAX_DOT_PLOT_COLUMNS // len(block), _MAX_DOT_PLOT_GENES_PER_CLUSTER)
        if not (genes := list(dict.fromkeys(gene for index in block for gene in markers[names[index]][:n_genes]))):
            continue
        means = statistics.means[np.ix_(rows, genes)]
        scaled_means = (means - means.min(axis=0)) / np.where(np.ptp(means, axis=0) > 0, np.ptp(means, axis=0), 1)
        fractions = statistics.fractions[np.ix_(rows, genes)]
        dots = [list(zip(fractions[index].tolist(), scaled_means[index].tolist(), strict=True)) for index in block]
        plots.append(
            {
                "genes": statistics.get_gene_names(genes),
                "clusters": [names[index] for index in block],
                "dots": dots,
            }
        )
    return plots


def build_tree(order: Sequence[str], merges: Sequence[BorderMerge], *, is_stored_tree: bool) -> dict[str, Any]:
    """Return the nodes and axis ticks of a dendrogram with the root on the left, on a logarithmic axis.

    The axis shows border strengths or, if `is_stored_tree`, resolutions, which are the inverse of the tree's heights.
    """
    strengths = [merge.strength for merge in merges]
    leaf_strength = min(strengths) / 2.2
    root_strength = max(strengths) * 2.2

    def compute_x(strength: float) -> float:
        return round(_TREE_WIDTH * math.log(root_strength / strength) / math.log(root_strength / leaf_strength), 1)

    coordinates = {name: (float(_TREE_WIDTH), (row + 0.5) * _ROW_HEIGHT) for row, name in enumerate(order)}
    nodes = []
    for upper, lower, strength, kind in merges:
        upper_x, upper_y = coordinates[upper]
        lower_x, lower_y = coordinates[lower]
        x = compute_x(strength)
        y = round((upper_y + lower_y) / 2, 1)
        coordinates[upper] = (x, y)
        nodes.append({"x": x, "y": y, "kind": kind, "path": f"M{upper_x} {upper_y}H{x}V{lower_y}H{lower_x}"})
    mantissas = (1, 3) if root_strength < 3000 * leaf_strength else (1,)
    values = np.outer(10.0 ** np.arange(-6, 7), mantissas).ravel()
    ticks = {f"{value:g}": compute_x(1 / value if is_stored_tree else value) for value in values}
    return {
        "leaves": order,
        "nodes": nodes,
        "ticks": {label: x for label, x in ticks.items() if _TICK_MARGIN <= x <= _TREE_WIDTH},
        "is_stored_tree": is_stored_tree,
        "width": _TREE_WIDTH,
        "row_height": _ROW_HEIGHT,
    }
