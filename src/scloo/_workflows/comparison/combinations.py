"""Expansion of the lists in `use_rep`, `n_pcs` and `n_neighbors`, and of sweeps, to one method per combination."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

import numpy as np

from scloo._utils.param_validation import check_count
from scloo.methods._base import Method
from scloo.methods._graph import GraphMethod
from scloo.methods._reductions import PCA, ReducedMethod
from scloo.methods._stored_embedding import StoredEmbedding
from scloo.methods._sweep import Sweep, set_parameter
from scloo.methods._weighted_pca import WeightedPCA

# Each combination adds a graph to `obsp`, and about three candidates to every fold.
MAX_COMBINATIONS = 36


@dataclass(frozen=True)
class ComparedValues:
    """The distinct values of each argument in ascending order; `(None,)` for its default."""

    use_rep: tuple[str | None, ...]
    n_pcs: tuple[int | None, ...]
    n_neighbors: tuple[int | None, ...]

    @classmethod
    def parse(cls, use_rep: Any, n_pcs: Any, n_neighbors: Any) -> ComparedValues:
        """Validate the arguments, each of which is `None`, one value or an iterable of values."""
        return cls(
            _parse_values("use_rep", use_rep), _parse_values("n_pcs", n_pcs), _parse_values("n_neighbors", n_neighbors)
        )

    @property
    def varied(self) -> dict[str, tuple[Any, ...]]:
        """The arguments that have several values."""
        return {argument: values for argument, values in vars(self).items() if len(values) > 1}


def _parse_values(argument: str, raw_values: Any) -> tuple[Any, ...]:
    if raw_values is None:
        return (None,)
    is_scalar = isinstance(raw_values, str) or not np.iterable(raw_values)
    values = [raw_values] if is_scalar else list(islice(raw_values, MAX_COMBINATIONS + 1))
    if not 0 < len(values) <= MAX_COMBINATIONS:
        count = f"more than {MAX_COMBINATIONS}" if values else "0"
        raise ValueError(f"`{argument}` must contain 1 to {MAX_COMBINATIONS} values, but contains {count}.")
    for value in values:
        if argument != "use_rep":
            check_count(argument, value, min_value=2 if argument == "n_neighbors" else 1)
        elif not isinstance(value, str):
            raise TypeError(f"`use_rep` must be a key of adata.obsm or a list of keys, but contains {value!r}.")
    return tuple(sorted(set(map(str if argument == "use_rep" else int, values))))


def is_comparison(methods: Mapping[str, Method], values: ComparedValues) -> bool:
    """Return whether a run has combinations to compare at matched numbers of clusters."""
    return bool(values.varied) or any(isinstance(method, Sweep) and method.is_matched for method in methods.values())


def expand_methods(methods: Mapping[str, Method], values: ComparedValues) -> dict[str, Method]:
    """Return one method per combination, named after each value that varies. Raise above `MAX_COMBINATIONS`."""
    has_graph_method = any("graph" in method.needs for method in methods.values())
    if values.n_neighbors != (None,) and not has_graph_method:
        raise ValueError("`n_neighbors` is for graph methods, but `methods` has none. Add 'leiden', or omit it.")
    if not is_comparison(methods, values):
        return dict(methods)
    entries = []
    for name, method in _expand_sweeps(methods):
        varied = {
            key: options for key, options in values.varied.items() if key != "n_neighbors" or "graph" in method.needs
        }
        entries += [(name, method, dict(zip(varied, row, strict=True))) for row in product(*varied.values())]
        if len(entries) > MAX_COMBINATIONS:
            raise ValueError(
                f"`use_rep`, `n_pcs`, `n_neighbors` and `methods` give at least {len(entries)} combinations, but the "
                f"limit is {MAX_COMBINATIONS}. Pass fewer values, or compare one parameter at a time."
            )
    expanded = {
        _make_name(name, settings): _apply_settings(name, method, settings) for name, method, settings in entries
    }
    if len(expanded) < len(entries):
        raise ValueError(f"`methods`: two combinations have the same name among {list(expanded)}. Rename the methods.")
    return expanded


def _expand_sweeps(methods: Mapping[str, Method]) -> list[tuple[str, Method]]:
    """Return `methods` as (name, method) pairs, with one pair per value of each sweep that is matched by size."""
    pairs = []
    for name, method in methods.items():
        if isinstance(method, Sweep) and method.is_matched:
            pairs += [(f"{name}_{tag}", variant) for tag, (variant, _) in method.variants.items()]
        else:
            pairs.append((name, method))
    return pairs


def _make_name(method_name: str, settings: Mapping[str, Any]) -> str:
    return "_".join(
        [method_name, *(value if key == "use_rep" else f"{key}_{value}" for key, value in settings.items())]
    )


def _apply_settings(name: str, method: Method, settings: Mapping[str, Any]) -> Method:
    """Return a copy of `method` with one value of each varied argument, which are the keys of `settings`."""
    for argument, value in settings.items():
        parameter = "n_comps" if argument == "n_pcs" else argument
        if not _accepts_argument(method, argument):
            raise ValueError(
                f"`methods`: {name} cannot take a list in `{argument}`, as it does not cluster the run's embedding "
                f"directly. Remove it, or pass one value in `{argument}`."
            )
        if (own_value := method.parameters.get(parameter)) is not None:
            raise ValueError(f"`{argument}` conflicts with {parameter}={own_value!r} of {name}. Omit one of them.")
        if argument == "use_rep":
            reduction = StoredEmbedding(use_rep=value, n_comps=method.parameters["n_comps"])
            method = set_parameter(method, "reduction", reduction)
        else:
            method = set_parameter(method, parameter, value)
    return method


def _accepts_argument(method: Method, argument: str) -> bool:
    if not isinstance(method, ReducedMethod):
        return False
    reduction = method.reduction
    if argument == "use_rep":
        return isinstance(reduction, PCA | WeightedPCA) and replace(reduction, n_comps=None) in (PCA(), WeightedPCA())
    return isinstance(method, GraphMethod) if argument == "n_neighbors" else hasattr(reduction, "n_comps")
