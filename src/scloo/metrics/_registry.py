"""Registry of the measures and measure groups."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf
from types import MappingProxyType
from typing import Any, Literal

from scloo._utils.messages import format_choice_error
from scloo._utils.types import Floats
from scloo.metrics import _adapted as adapted
from scloo.metrics import _conventional as conventional
from scloo.metrics import _external as external
from scloo.metrics._context import FoldContext, FullDataContext
from scloo.metrics._sample import Estimate
from scloo.metrics._stability import compute_fold_stability, compute_mean_stability


@dataclass(frozen=True)
class Measure:
    """A validity measure: its name, meaning, direction, range and inputs."""

    name: str
    title: str
    better: Literal["high", "low"] | None  # None: descriptive only, not usable for ranking
    range: tuple[float, float]
    needs: Literal["points", "reference", "comparison"] | None = None
    of_whole: Callable[[FullDataContext], Floats] | None = None  # value on the full data
    of_fold: Callable[[FoldContext], Floats] | None = None  # per-fold term, averaged over the folds
    error: Callable[[Any], Floats] | None = None  # standard error, if the value is estimated from a sample
    # Value from the per-cluster stability over all folds (`None` without folds); overrides the mean of `of_fold`.
    of_run: Callable[[FullDataContext, Any], Floats] | None = None


def _make_sampled_fields(
    stage: Literal["of_whole", "of_fold"], compute_estimate: Callable[[Any], Estimate]
) -> dict[str, Any]:
    """Return the `Measure` fields of a distance-based measure that a cell sample can estimate.

    `stage` is the field that receives the value of `compute_estimate`; `error` receives its standard error.
    """
    return {
        "needs": "points",
        stage: lambda context: compute_estimate(context).value,
        "error": lambda context: compute_estimate(context).error,
    }


_MEASURE_RECORDS = (
    Measure(
        "CN", "connectivity", "low", (0, inf), **_make_sampled_fields("of_whole", conventional.compute_connectivity)
    ),
    Measure("DI", "Dunn index", "high", (0, inf), "points", conventional.compute_dunn_index),
    Measure(
        "SW",
        "silhouette width",
        "high",
        (-1, 1),
        **_make_sampled_fields("of_whole", conventional.compute_silhouette_width),
    ),
    Measure(
        "IGP",
        "in-group proportion, summed",
        "high",
        (0, inf),
        **_make_sampled_fields("of_whole", conventional.compute_in_group_proportion),
    ),
    Measure(
        "IGP_mean",
        "in-group proportion",
        "high",
        (0, 1),
        **_make_sampled_fields("of_whole", conventional.compute_mean_in_group_proportion),
    ),
    Measure(
        "AD", "average distance", "low", (0, inf), **_make_sampled_fields("of_fold", adapted.compute_average_distance)
    ),
    Measure("ADM", "distance between means", "low", (0, inf), "points", None, adapted.compute_distance_between_means),
    Measure("APN", "proportion of non-overlap", "low", (0, 1), None, None, adapted.compute_non_overlap),
    Measure("ARI", "adjusted Rand index", "high", (-0.5, 1), "reference", external.compute_adjusted_rand_index),
    Measure("BHI", "biological homogeneity", "high", (0, 1), "reference", external.compute_biological_homogeneity),
    Measure("BSI", "biological stability", "high", (0, 1), "reference", None, external.compute_biological_stability),
    Measure(
        "agreement",
        "neighbour agreement",
        "high",
        (0, 1),
        **_make_sampled_fields("of_whole", conventional.compute_agreement),
    ),
    Measure("chance", "agreement by chance", None, (0, 1), None, conventional.compute_chance_agreement),
    # These two are computed by `_borders`, which the core does not import.
    Measure("separation", "depth of the valleys", "high", (0, 1), "points"),
    Measure("gap", "least gap, in standard deviations", "high", (0, inf), "points"),
    # Computed by `_explained_variance`, in runs that compare embeddings or parameter values.
    Measure("explained_variance", "explained variance", "high", (-inf, 1), "comparison"),
    Measure(
        "stability", "cluster stability", "high", (0, 1), of_fold=compute_fold_stability, of_run=compute_mean_stability
    ),
    Measure("fold_ari", "ARI with the folds", "high", (-0.5, 1), None, None, adapted.compute_fold_ari),
    Measure("fold_n_clusters", "clusters per fold", None, (1, inf), None, None, adapted.count_fold_clusters),
)
MEASURES = MappingProxyType({measure.name: measure for measure in _MEASURE_RECORDS})

_ADAPTED = ("AD", "APN")
_CONVENTIONAL = ("CN", "SW", "DI", "IGP")
_EXTERNAL = ("ARI", "BHI", "BSI")
GROUPS = MappingProxyType(
    {
        "adapted": _ADAPTED,
        "conventional": _CONVENTIONAL,
        "internal": _ADAPTED + _CONVENTIONAL,
        "external": _EXTERNAL,
        "all": _ADAPTED + _CONVENTIONAL + _EXTERNAL,
    }
)


def resolve_measure_names(measures: str | Iterable[str], argument: str = "measures") -> list[str]:
    """Expand case-insensitive group and measure names to unique canonical names; errors cite `argument`."""
    expansions = {name.lower(): (name,) for name in MEASURES} | dict(GROUPS)
    names: list[str] = []
    for name in [measures] if isinstance(measures, str) else measures:
        if str(name).lower() not in expansions:
            raise ValueError(format_choice_error(argument, name, [*GROUPS, *MEASURES]))
        names += expansions[str(name).lower()]
    if not names:
        raise ValueError(f"`{argument}` is empty. Pass at least one measure or group, such as 'internal'.")
    return list(dict.fromkeys(names))
