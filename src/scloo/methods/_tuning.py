"""Strategies that convert sizes and resolutions to a method's settings, one per value of `Method.tuned_by`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from scloo._resampling.fold import Fold
from scloo._utils.param_validation import check_choice, check_count
from scloo.methods._base import Method

# Level r keeps the merges of the tree whose height exceeds 1 / r.
TREE_RESOLUTIONS = (0.125, 0.25, 0.5, 0.75, 1.0, 2.0, 4.0)
# On unstructured data the finer levels have hundreds of clusters. Those above both limits are skipped.
_MAX_LEVEL_RATIO = 4  # to the number of clusters at level 1
_MAX_LEVEL_SIZE = 30
# Bounds of the bisection for a resolution, and the ratio of the bounds at which it stops.
_MIN_RESOLUTION = 2.0**-16
_MAX_RESOLUTION = 2.0**8
_RESOLUTION_TOLERANCE = 1.003
# Assumed by the memory estimate for a setting that does not fix the number of clusters.
_TYPICAL_CLUSTER_COUNT = 25


class TreeCut(NamedTuple):
    """A setting that cuts the tree at a height of `1 / resolution`, instead of at a number of clusters."""

    resolution: float


# A cluster's stability is its best match among these levels. Finer ones also cut single populations into slices.
STABILITY_CUTS = tuple(TreeCut(level) for level in TREE_RESOLUTIONS if level <= 1)


class SettingBatch(NamedTuple):
    """The settings of one call to `method.cluster`."""

    method: Method
    settings: Mapping[str, Any]  # by tag, the suffix of the candidate's name
    missing_sizes: Sequence[int] = ()  # requested sizes for which no setting exists


@dataclass(frozen=True)
class Tuning:
    """The default strategy: a setting is a number of clusters."""

    method: Method
    accepts_sizes: ClassVar[bool] = True
    requires_sizes: ClassVar[bool] = True  # whether the strategy lacks a default grid
    accepts_resolutions: ClassVar[bool] = False
    # Nested settings whose clusters in a fold can stand for those of any method, when stability is measured.
    stability_cuts: ClassVar[tuple[TreeCut, ...]] = ()

    def iter_batches(
        self, fold: Fold, sizes: Sequence[int], resolutions: Sequence[float] | None
    ) -> Iterator[SettingBatch]:
        """Prepare the method and yield its settings, given a `fold` of all cells.

        `sizes` may be empty unless `requires_sizes`. `resolutions=None` requests one setting per size.
        """
        self.method.prepare(fold.data)
        yield self._select_settings(fold, sizes, resolutions)

    def find_settings(self, fold: Fold, sizes: Sequence[int]) -> dict[int, Any]:
        """Map each size to the setting that gives that many clusters in `fold`. Unattainable sizes are omitted."""
        return {size: size for size in sizes}

    def parse_setting(self, at: float | None) -> Any:
        """Validate the `at` argument of `Sweep`, and return the setting that it specifies."""
        if at is None:
            raise ValueError(f"`at` must be the number of clusters to hold fixed for {self.method.name}, not None.")
        check_count("at", at, min_value=2)
        return at

    def get_size(self, setting: Any) -> int | None:
        """Return the number of clusters that `setting` requests, if any."""
        return int(setting)

    def get_resolution(self, setting: Any) -> float:
        """Return the resolution of `setting`, or NaN."""
        return math.nan

    def estimate_cluster_counts(self, sizes: Sequence[int], n_resolutions: int | None) -> Sequence[int]:
        """Estimate the number of clusters of each candidate, without data."""
        return sizes

    def _select_settings(self, fold: Fold, sizes: Sequence[int], resolutions: Sequence[float] | None) -> SettingBatch:
        settings = self.find_settings(fold, sizes)
        missing_sizes = [size for size in sizes if size not in settings]
        return SettingBatch(self.method, {f"k{size}": setting for size, setting in settings.items()}, missing_sizes)


class _ContinuousTuning(Tuning):
    """Base class of the strategies whose settings need not fix the number of clusters."""

    requires_sizes = False

    def parse_setting(self, at: float | None) -> Any:
        if at is not None and not 0 < at < math.inf:
            raise ValueError(f"`at` must be a positive resolution, not {at!r}.")
        return float(at or 1)

    def get_size(self, setting: Any) -> int | None:
        return None

    def estimate_cluster_counts(self, sizes: Sequence[int], n_resolutions: int | None) -> Sequence[int]:
        return sizes if n_resolutions is None else [_TYPICAL_CLUSTER_COUNT] * n_resolutions


class _ResolutionTuning(_ContinuousTuning):
    """A setting is the resolution of a community detection algorithm."""

    accepts_resolutions = True

    def find_settings(self, fold: Fold, sizes: Sequence[int]) -> dict[int, Any]:
        resolutions = {size: self._search_resolution(fold, size) for size in sizes}
        return {size: resolution for size, resolution in resolutions.items() if resolution is not None}

    def get_resolution(self, setting: Any) -> float:
        return float(setting)

    def _select_settings(self, fold: Fold, sizes: Sequence[int], resolutions: Sequence[float] | None) -> SettingBatch:
        if resolutions is None:
            return super()._select_settings(fold, sizes, resolutions)
        return SettingBatch(self.method, {f"r{resolution:.7g}": resolution for resolution in resolutions})

    def _search_resolution(self, fold: Fold, size: int) -> float | None:
        """Bisect on a log scale for a resolution that gives `size` clusters; return `None` if there is none."""
        low = _MIN_RESOLUTION
        high = _MAX_RESOLUTION
        resolution = 1.0
        while high / low > _RESOLUTION_TOLERANCE:
            n_clusters = int(self.method.cluster(fold, [resolution])[0].max()) + 1
            if n_clusters == size:
                return resolution
            low, high = (resolution, high) if n_clusters < size else (low, resolution)
            resolution = float(f"{math.sqrt(low * high):.4g}")
        return None


class _LevelTuning(_ContinuousTuning):
    """A setting is a `TreeCut`, or a number of clusters if sizes are requested."""

    stability_cuts = STABILITY_CUTS

    def parse_setting(self, at: float | None) -> Any:
        return TreeCut(super().parse_setting(at))

    def get_size(self, setting: Any) -> int | None:
        return None if isinstance(setting, TreeCut) else int(setting)

    def get_resolution(self, setting: Any) -> float:
        return setting.resolution if isinstance(setting, TreeCut) else math.nan

    def _select_settings(self, fold: Fold, sizes: Sequence[int], resolutions: Sequence[float] | None) -> SettingBatch:
        if sizes:
            return super()._select_settings(fold, sizes, resolutions)
        cuts = self.method.cluster(fold, [TreeCut(level) for level in TREE_RESOLUTIONS])
        cluster_counts = {level: labels.max() + 1 for level, labels in zip(TREE_RESOLUTIONS, cuts, strict=True)}
        max_clusters = max(_MAX_LEVEL_SIZE, _MAX_LEVEL_RATIO * cluster_counts[1])
        return SettingBatch(
            self.method,
            {f"r{level:g}": TreeCut(level) for level in TREE_RESOLUTIONS if cluster_counts[level] <= max_clusters},
        )


class _VariantTuning(_ContinuousTuning):
    """The method lists its candidates in `Method.variants`, and takes neither sizes nor resolutions."""

    accepts_sizes = False

    def iter_batches(
        self, fold: Fold, sizes: Sequence[int], resolutions: Sequence[float] | None
    ) -> Iterator[SettingBatch]:
        for tag, (variant, setting) in self.method.variants.items():
            variant.prepare(fold.data)
            yield SettingBatch(variant, {tag: setting})

    def find_settings(self, fold: Fold, sizes: Sequence[int]) -> dict[int, Any]:
        raise ValueError(f"`method` must accept a number of clusters for a consensus, but {self.method.name} does not.")

    def estimate_cluster_counts(self, sizes: Sequence[int], n_resolutions: int | None) -> Sequence[int]:
        return [_TYPICAL_CLUSTER_COUNT] * len(self.method.variants)


_TUNINGS = {"size": Tuning, "resolution": _ResolutionTuning, "level": _LevelTuning, "itself": _VariantTuning}


def get_tuning(method: Method) -> Tuning:
    """Return the strategy that `method` declares."""
    check_choice("tuned_by", method.tuned_by, _TUNINGS)
    return _TUNINGS[method.tuned_by](method)
