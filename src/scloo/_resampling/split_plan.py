"""Assignment of held-out cells to folds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from scloo._utils import size_thresholds
from scloo._utils.param_validation import check_count
from scloo._utils.types import Ints

if TYPE_CHECKING:
    import pandas as pd


MAX_LEAVE_ONE_OUT_CELLS = 10_000
# By default a fold holds out one of this many disjoint blocks.
_DEFAULT_N_BLOCKS = 5
_MAX_TOTAL_HELD_OUT_CELLS = 100_000_000  # over all folds
_MIN_FOLD_SIZE = 2


class Split(NamedTuple):
    """The name of a fold and the indices of its held-out cells.

    `main` folds are used for all measures. `reseed` folds retain all cells and measure the variation due to a method's
    random seed.
    """

    kind: Literal["main", "reseed"]
    name: str
    removed: Ints


@dataclass(frozen=True)
class SplitPlan:
    """The splits of a validation run."""

    n_cells: int
    splits: list[Split]
    leave_out: int | None  # held-out cells per fold; `None` for leave-one-group-out
    has_default_folds: bool = False  # random blocks, whose size and number the user did not set
    has_default_reseeds: bool = False
    min_splits: int | None = None  # the splits after which a run may stop; `None` if it runs them all

    def allow_early_stopping(self) -> SplitPlan:
        """If the folds are the default, return a plan that may stop after its first folds and one reseed."""
        if not self.has_default_folds:
            return self
        folds = [split for split in self.splits if split.kind == "main"]
        reseeds = self.splits[len(folds) :][: 1 if self.has_default_reseeds else None]
        n_first = _get_min_n_folds(self.n_cells)
        return replace(self, splits=[*folds[:n_first], *reseeds, *folds[n_first:]], min_splits=n_first + len(reseeds))

    @property
    def n_stability_folds(self) -> int:
        """The number of folds that always run. Only they enter stability, so `tl.check_clusters` gives the same."""
        return sum(split.kind == "main" for split in self.splits[: self.min_splits])

    def count_splits(self, kind: str) -> int:
        return sum(split.kind == kind for split in self.splits)

    @property
    def min_fold_size(self) -> int:
        return self.n_cells - max(len(split.removed) for split in self.splits)

    def format_description(self) -> str:
        held_out = "one group" if self.leave_out is None else f"{self.leave_out:,} cell{'s' * (self.leave_out > 1)}"
        descriptions = {"main": f"folds with {held_out} out", "reseed": "reseeded on all cells"}
        prefix = "" if self.min_splits is None else "up to "
        return prefix + ", ".join(
            f"{self.count_splits(kind):,} {description}"
            for kind, description in descriptions.items()
            if self.count_splits(kind)
        )


def make_split_plan(
    n_cells: int,
    leave_out: float | None,
    groups: pd.Categorical | None,
    n_folds: int | None,
    n_reseeds: int | None,
    seed: int,
    *,
    default_leave_one_out: bool,
) -> SplitPlan:
    """Validate the arguments, resolve their defaults and draw the splits."""
    check_count("n_folds", n_folds, optional=True)
    check_count("n_reseeds", n_reseeds, min_value=0, optional=True)
    rng = np.random.default_rng(seed)
    n_held_out = None
    if groups is not None:
        if leave_out is not None:
            raise ValueError(f"`groupby` and `leave_out`={leave_out!r} are mutually exclusive. Pass only one of them.")
        splits = _make_group_splits(groups, n_folds, rng)
    else:
        default_leave_out = 1 if default_leave_one_out else 1 / _DEFAULT_N_BLOCKS
        n_held_out = _resolve_n_held_out(n_cells, default_leave_out if leave_out is None else leave_out)
        if n_held_out == 1:
            splits = _make_leave_one_out_splits(n_cells, n_folds, rng)
        else:
            if (n_folds or 0) * n_held_out > _MAX_TOTAL_HELD_OUT_CELLS:
                raise ValueError(
                    f"`n_folds`={n_folds} exceeds the limit of {_MAX_TOTAL_HELD_OUT_CELLS // n_held_out:,} "
                    f"for {n_held_out:,} held-out cells per fold. Decrease `n_folds` or `leave_out`."
                )
            blocks = _iter_held_out_blocks(n_cells, n_held_out, rng)
            splits = [
                Split("main", f"block {i}", next(blocks)) for i in range(n_folds or _get_default_n_folds(n_cells))
            ]
    reseeds = [
        Split("reseed", f"seed {i}", np.empty(0, np.int64))
        for i in range(_get_default_n_reseeds(n_cells) if n_reseeds is None else n_reseeds)
    ]
    has_default_folds = n_folds is None and leave_out is None and (n_held_out or 0) > 1
    return SplitPlan(n_cells, splits + reseeds, n_held_out, has_default_folds, n_reseeds is None)


def _get_default_n_folds(n_cells: int) -> int:
    # A mean over many cells varies little between folds, so large data needs fewer.
    if n_cells <= size_thresholds.MAX_CELLS_TWENTY_FOLDS:
        return 20
    return 10 if n_cells <= size_thresholds.MAX_CELLS_TEN_FOLDS else 5


def _get_min_n_folds(n_cells: int) -> int:
    # One fold per block holds out each cell once, apart from a remainder. On more cells, fewer folds suffice.
    if n_cells <= size_thresholds.MAX_CELLS_TWENTY_FOLDS:
        return _DEFAULT_N_BLOCKS
    return 3 if n_cells <= size_thresholds.MAX_CELLS_ONE_RESEED else 2


def _get_default_n_reseeds(n_cells: int) -> int:
    if n_cells <= size_thresholds.MAX_CELLS_THREE_RESEEDS:
        return 3
    return 1 if n_cells <= size_thresholds.MAX_CELLS_ONE_RESEED else 0


def _resolve_n_held_out(n_cells: int, leave_out: object) -> int:
    """Convert `leave_out`, a cell count or a fraction of `n_cells`, to the number of held-out cells per fold."""
    if isinstance(leave_out, bool) or not isinstance(leave_out, Real):
        raise TypeError(f"`leave_out` must be a number of cells or a fraction below 1, not {leave_out!r}.")
    if isinstance(leave_out, Integral) and int(leave_out) >= 1:
        n_held_out = int(leave_out)
    elif 0 < float(leave_out) < 1:
        n_held_out = max(1, round(float(leave_out) * n_cells))
    else:
        raise ValueError(f"`leave_out` must be an int of at least 1 or a fraction between 0 and 1, not {leave_out!r}.")
    if n_cells - n_held_out < _MIN_FOLD_SIZE:
        raise ValueError(
            f"`leave_out`={leave_out!r} removes {n_held_out} of {n_cells} cells, "
            f"but a fold must retain at least {_MIN_FOLD_SIZE}. Decrease `leave_out`."
        )
    return n_held_out


def _sample_indices(n_items: int, n_folds: int | None, rng: np.random.Generator) -> Ints:
    return np.sort(rng.permutation(n_items)[:n_folds])


def _make_leave_one_out_splits(n_cells: int, n_folds: int | None, rng: np.random.Generator) -> list[Split]:
    if n_folds is None and n_cells > MAX_LEAVE_ONE_OUT_CELLS:
        raise ValueError(
            f"Leave-one-out on {n_cells:,} cells exceeds the limit of {MAX_LEAVE_ONE_OUT_CELLS:,} cells. "
            "Pass `leave_out=0.2`, or `n_folds` to sample the cells."
        )
    return [Split("main", f"cell {cell}", np.array([cell])) for cell in _sample_indices(n_cells, n_folds, rng)]


def _iter_held_out_blocks(n_cells: int, n_held_out: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Yield sorted blocks of random permutations, so that all cells are held out about equally often.

    If `n_held_out` was rounded up, the last block of a permutation is completed from its start.
    """
    n_blocks = round(n_cells / n_held_out)
    while True:
        blocks = np.resize(rng.permutation(n_cells), (n_blocks, n_held_out))
        yield from np.sort(blocks, axis=1)


def _make_group_splits(groups: pd.Categorical, n_folds: int | None, rng: np.random.Generator) -> list[Split]:
    """Return a split per category of `groups`, (n_cells,), or for a random sample of `n_folds` categories."""
    min_fold_size = len(groups) - np.bincount(groups.codes).max()
    if min_fold_size < _MIN_FOLD_SIZE:
        raise ValueError(
            f"`groupby`: removing the largest group leaves {min_fold_size} cell(s), "
            f"but a fold must retain at least {_MIN_FOLD_SIZE}. Use `leave_out` instead."
        )
    group_codes = _sample_indices(len(groups.categories), n_folds, rng)
    return [
        Split("main", f"group {groups.categories[code]}", np.flatnonzero(groups.codes == code)) for code in group_codes
    ]
