"""Distance statistics of all clusterings in one tiled pass, without an (n_cells, n_cells) array."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from scloo._geometry.label_matrix import LabelMatrix
from scloo._geometry.metric_space import MetricSpace
from scloo._kernels import tiles
from scloo._parallel.threads import map_threads
from scloo._utils.arrays import split_into_chunks
from scloo._utils.types import Floats, Ints, Matrix

T = TypeVar("T")

# A square tile of this size fits in the L2 cache. A power of two would cause cache conflicts between its rows.
_TILE_SIZE = 264
# One task processes a square of this many tiles per side.
_BLOCKS_PER_BAND = 4
_VALUES_PER_CHUNK = 1 << 21


class DistanceStatistics(NamedTuple):
    """The statistics of the distances from the target cells to all cells that the validation measures require."""

    distance_sums: Floats  # (n_cells, n_clusters): summed distance to the members of each cluster
    separation: Floats  # (n_clusterings,): minimum between-cluster distance; NaN if sampled
    diameter: Floats  # (n_clusterings,): maximum within-cluster distance; NaN if sampled
    neighbors: Ints  # (n_cells, n_neighbors): sorted by distance, excluding the cell itself


class _Block:
    """The cells along one axis of a tile, with their cluster IDs and neighbor lists."""

    def __init__(self, cells: Ints, space: MetricSpace, n_neighbors: int, partitions: LabelMatrix | None) -> None:
        self.cells = cells
        self.space = space
        self.neighbor_lists = _allocate_neighbor_lists(len(cells), n_neighbors)
        if partitions is not None:
            self.cluster_ids = partitions.cluster_ids.take(cells, axis=1)
            self.cluster_ids_by_cell = np.ascontiguousarray(self.cluster_ids.T)


def _allocate_neighbor_lists(n_cells: int, n_neighbors: int) -> tuple[Ints, Floats]:
    return np.zeros((n_cells, n_neighbors), np.int64), np.full((n_cells, n_neighbors), np.inf)


_EMPTY_NEIGHBOR_LISTS = _allocate_neighbor_lists(0, 0)


def _make_blocks(
    space: MetricSpace,
    cells: Ints,
    n_neighbors: int = 0,
    partitions: LabelMatrix | None = None,
    rows: Ints | None = None,
) -> list[_Block]:
    """Split `cells` into blocks. `rows` are their indices in `space`, if `space` holds only a subset of the cells."""
    chunks = zip(
        split_into_chunks(cells, _TILE_SIZE),
        split_into_chunks(cells if rows is None else rows, _TILE_SIZE),
        strict=True,
    )
    return [_Block(block_cells, space.take(block_rows), n_neighbors, partitions) for block_cells, block_rows in chunks]


def _sort_by_cluster(partitions: LabelMatrix, cells: Ints) -> Ints:
    """Sort `cells` by cluster, coarsest clustering first, which produces long runs and compact tiles."""
    n_clusters = np.diff(partitions.offsets)
    # NumPy radix-sorts narrow integer types in linear time.
    key_dtype = np.min_scalar_type(n_clusters.max())
    keys = [
        (partitions.cluster_ids[c].take(cells) - int(partitions.offsets[c])).astype(key_dtype)
        for c in np.argsort(-n_clusters, kind="stable")
    ]
    return cells[np.lexsort(keys)]


def _run_rounds(process_task: Callable[[T], None], rounds: Iterable[Iterable[T]]) -> None:
    """Process the tasks of each round in parallel, and the rounds sequentially."""
    for tasks in rounds:
        list(map_threads(process_task, tasks))


def _schedule_rounds(n_blocks: int) -> Iterable[list[list[tuple[int, int]]]]:
    """Yield rounds of tasks that cover each block pair (i <= j) once. The tasks of a round share no block.

    The order in which a block is paired with the others is therefore independent of the thread count. Nearby blocks are
    paired first: they contain most neighbors, so later tiles rarely update a list.
    """
    bands = [range(n_blocks)[start : start + _BLOCKS_PER_BAND] for start in range(0, n_blocks, _BLOCKS_PER_BAND)]
    for offset in range(len(bands)):
        for parity in (0, 1):
            first_bands = [first for first in range(len(bands) - offset) if (offset and first // offset % 2) == parity]
            yield [[(i, j) for i in bands[first] for j in bands[first + offset] if i <= j] for first in first_bands]


def _concatenate_neighbor_lists(blocks: Sequence[_Block]) -> tuple[Ints, Floats]:
    neighbors, distances = zip(*(block.neighbor_lists for block in blocks), strict=True)
    return np.concatenate(neighbors), np.concatenate(distances)


def compute_distance_statistics(space: MetricSpace, partitions: LabelMatrix, n_neighbors: int) -> DistanceStatistics:
    """Return the exact statistics of all cells, computing each pairwise distance once."""
    n_clusters = partitions.offsets[-1]
    order = _sort_by_cluster(partitions, np.arange(len(space)))
    blocks = _make_blocks(space, order, n_neighbors, partitions)
    block_sums = [np.zeros((n_clusters, len(block.cells))) for block in blocks]
    is_present = [np.bincount(block.cluster_ids_by_cell.ravel(), minlength=n_clusters) > 0 for block in blocks]
    extremes = [(np.full(len(partitions), np.inf), np.zeros(len(partitions)))]

    def process_task(pairs: list[tuple[int, int]]) -> None:
        # Starting from the extremes of earlier tasks lets the kernel skip almost all rows.
        separation, diameter = (values.copy() for values in extremes[-1])
        for i, j in pairs:
            source = blocks[i]
            target = blocks[j]
            tile = source.space.compute_distances(target.space)
            tiles.update_extremes(
                tile, source.cluster_ids_by_cell, target.cluster_ids, is_present[j], separation, diameter
            )
            tiles.update_neighbors(
                tile,
                source.cells,
                target.cells,
                target.neighbor_lists,
                source.neighbor_lists if i < j else _EMPTY_NEIGHBOR_LISTS,
            )
            if i < j:
                transposed = np.empty(tile.shape[::-1])
                tiles.transpose_tile(tile, transposed)
                tiles.accumulate_distance_sums(transposed, target.cluster_ids_by_cell, block_sums[i])
            tiles.accumulate_distance_sums(tile, source.cluster_ids_by_cell, block_sums[j])
        extremes.append((separation, diameter))

    _run_rounds(process_task, _schedule_rounds(len(blocks)))
    sums = np.empty((len(space), n_clusters))
    for block in reversed(blocks):
        sums[block.cells] = block_sums.pop().T
    separations, diameters = zip(*extremes, strict=True)
    neighbors = _concatenate_neighbor_lists(blocks)[0][np.argsort(order)]
    return DistanceStatistics(sums, np.array(separations).min(axis=0), np.array(diameters).max(axis=0), neighbors)


def _accumulate_sources(sources: Sequence[_Block], targets: Sequence[_Block], sums: Floats | None) -> None:
    """Update the neighbor lists of `targets`, if any, and `sums` (n_targets, n_clusters), if passed, with `sources`."""

    def process_task(index: int) -> None:
        target = targets[index]
        block_sums = np.zeros((0 if sums is None else sums.shape[1], len(target.cells)))
        for source in sources:
            tile = source.space.compute_distances(target.space)
            if target.neighbor_lists[0].size:
                tiles.update_neighbors(tile, source.cells, target.cells, target.neighbor_lists, _EMPTY_NEIGHBOR_LISTS)
            if sums is not None:
                tiles.accumulate_distance_sums(tile, source.cluster_ids_by_cell, block_sums)
        if sums is not None:
            sums[index * _TILE_SIZE : (index + 1) * _TILE_SIZE] += block_sums.T

    _run_rounds(process_task, [range(len(targets))])


def _scan_sources(
    points: Matrix,
    metric: str,
    sources: Ints,
    targets: Ints,
    n_neighbors: int,
    partitions: LabelMatrix | None = None,
    sums: Floats | None = None,
) -> tuple[Ints, Floats]:
    """Return the neighbors and distances of a few `targets` among many `sources`, and add to `sums` if passed.

    Both are row indices of `points`. Only one chunk of the sources is copied at a time.
    """
    neighbor_lists = [
        _allocate_neighbor_lists(len(block_cells), n_neighbors)
        for block_cells in split_into_chunks(targets, _TILE_SIZE)
    ]
    for chunk in split_into_chunks(sources, max(_TILE_SIZE, len(targets), _VALUES_PER_CHUNK // points.shape[1])):
        try:
            space = MetricSpace(points[np.concatenate([targets, chunk])], metric)
        except ValueError:
            MetricSpace(points, metric)  # raises the same error, with the cell's index in `points`
            raise
        space = space if n_neighbors else space.to_float32()
        target_rows, source_rows = np.split(np.arange(len(space)), [len(targets)])
        blocks = _make_blocks(space, targets, rows=target_rows)
        for block, block_lists in zip(blocks, neighbor_lists, strict=True):
            block.neighbor_lists = block_lists
        _accumulate_sources(_make_blocks(space, chunk, 0, partitions, source_rows), blocks, sums)
    return _concatenate_neighbor_lists(blocks)


def compute_sampled_distance_statistics(
    points: Matrix,
    metric: str,
    partitions: LabelMatrix,
    sources: Ints,
    targets: Ints,
    n_neighbors: int = 0,
) -> DistanceStatistics:
    """Return the statistics of `targets` against `sources`. Separation and diameter are NaN for a sample."""
    sums = np.zeros((len(targets), partitions.offsets[-1]))
    undefined = np.full(len(partitions), np.nan)
    sources = _sort_by_cluster(partitions, sources)
    neighbors, _ = _scan_sources(points, metric, sources, targets, n_neighbors, partitions, sums)
    return DistanceStatistics(sums, undefined, undefined, neighbors)


def find_query_neighbors(points: Matrix, metric: str, cells: Ints, n_neighbors: int) -> tuple[Ints, Floats]:
    """Like `find_exact_neighbors`, for `cells` only and without copying all `points`."""
    return _scan_sources(points, metric, np.arange(len(points)), cells, n_neighbors)


def compute_partial_distance_sums(space: MetricSpace, partitions: LabelMatrix, sources: Ints, targets: Ints) -> Floats:
    """Return the contribution of the cells `sources` to `DistanceStatistics.distance_sums[targets]`."""
    sums = np.zeros((len(targets), partitions.offsets[-1]))
    if len(sources) == 1:
        sums[:, partitions.cluster_ids[:, sources[0]]] = space.take(sources).compute_distances(space)[0, targets, None]
    elif len(sources):
        _accumulate_sources(
            _make_blocks(space, _sort_by_cluster(partitions, sources), 0, partitions),
            _make_blocks(space, targets),
            sums,
        )
    return sums


def find_exact_neighbors(space: MetricSpace, n_neighbors: int) -> tuple[Ints, Floats]:
    """Return the indices and distances (n_cells, n_neighbors) of the exact nearest neighbors, excluding self."""
    blocks = _make_blocks(space, np.arange(len(space)), n_neighbors)

    def process_task(pairs: list[tuple[int, int]]) -> None:
        for i, j in pairs:
            source = blocks[i]
            target = blocks[j]
            tile = source.space.compute_distances(target.space)
            tiles.update_neighbors(
                tile,
                source.cells,
                target.cells,
                target.neighbor_lists,
                source.neighbor_lists if i < j else _EMPTY_NEIGHBOR_LISTS,
            )

    _run_rounds(process_task, _schedule_rounds(len(blocks)))
    return _concatenate_neighbor_lists(blocks)
