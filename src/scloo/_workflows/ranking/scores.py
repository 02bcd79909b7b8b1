"""Selection, weighting and scaling of the measures that enter a ranking."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from scloo._utils import constants
from scloo._utils.types import Floats
from scloo._workflows.ranking.aggregation import SCORE_DECIMALS
from scloo.metrics._registry import MEASURES, resolve_measure_names

# A measure whose range is at most this fraction of its magnitude is treated as constant.
_CONSTANT_TOLERANCE = 1e-12


def _resolve_ranking_measures(measures: Any, argument: str) -> list[str]:
    """Return the distinct measure names that `measures` specifies. `argument` is the name used in errors."""
    # The paper's IGP is a sum over clusters, so it would favor more clusters.
    return list(
        dict.fromkeys("IGP_mean" if name == "IGP" else name for name in resolve_measure_names(measures, argument))
    )


def _parse_weight(weight: object) -> float:
    if not isinstance(weight, Real):
        raise TypeError(f"`weights` must be numbers, not {weight!r}.")
    return float(weight)


def resolve_measure_weights(table: pd.DataFrame, measures: Any, weights: Any, scheme: str) -> pd.Series:
    """Validate the `measures` and `weights` arguments, and return the weights indexed by measure name."""
    is_comparison = "explained_variance" in table
    if measures is None and weights is None and (is_comparison or scheme == "balanced"):
        return pd.Series(
            dict(constants.COMPARISON_WEIGHTS if is_comparison else constants.RANKING_WEIGHTS), dtype=float
        )
    default_measures = list(constants.COMPARISON_WEIGHTS) if is_comparison else "internal"
    names = _resolve_ranking_measures(default_measures if measures is None else measures, "measures")
    for name in names:
        if MEASURES[name].better is None:
            raise ValueError(f"`measures`: {name} is descriptive and has no better direction. Remove it.")
        if MEASURES[name].needs == "comparison" and not is_comparison:
            raise ValueError(f"`measures`: {name} requires a list in `use_rep`, `n_pcs` or `n_neighbors`, or a Sweep.")
        if name not in table:
            raise ValueError(f"`measures`: {name} requires reference labels. Run loo_validate with `reference`.")
    resolved = pd.Series(1.0, pd.Index(names, dtype=object))
    if isinstance(weights, Mapping | pd.Series):
        for measure_spec, weight in weights.items():
            weighted = _resolve_ranking_measures(measure_spec, "weights")
            if unused := [name for name in weighted if name not in names]:
                raise ValueError(f"`weights` names {unused}, but the ranking uses {names}. Add them to `measures`.")
            resolved[weighted] = _parse_weight(weight)
    elif weights is not None:
        if np.shape(weights) != (len(names),):
            raise ValueError(f"`weights`={weights!r} must be a dictionary, or have one number for each of {names}.")
        resolved[:] = [_parse_weight(weight) for weight in weights]
    if not np.isfinite(resolved).all() or resolved.min() < 0 or resolved.max() == 0:
        raise ValueError(f"`weights` must be finite, non-negative and not all zero, but are {resolved.to_dict()}.")
    return resolved


def scale_measures(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Min-max scale the columns `names` of `table` to [0, 1], with 1 the best."""
    signs = {"high": 1, "low": -1}
    scaled = {
        name: _scale_min_max(signs[str(MEASURES[name].better)] * table[name].to_numpy(np.float64)) for name in names
    }
    return pd.DataFrame(scaled, table.index)


def _scale_min_max(values: Floats) -> Floats:
    """Scale a vector to [0, 1], keeping NaN. A constant vector maps to 1."""
    finite = values[np.isfinite(values)]
    if len(finite) == 0 or np.ptp(finite) <= _CONSTANT_TOLERANCE * np.abs(finite).max():
        return np.where(
            np.isnan(values), np.nan, values == np.nanmax(values, initial=-np.inf) if np.isinf(values).any() else 1.0
        )
    # Infinite values are clipped to 0 or 1, and do not affect the scale of the finite ones.
    return np.asarray(np.clip((values - finite.min()) / np.ptp(finite), 0, 1).round(SCORE_DECIMALS))
