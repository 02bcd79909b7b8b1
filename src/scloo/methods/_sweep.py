"""Parameter sweep over one clustering method."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from scloo._resampling.fold import Dataset, Fold
from scloo._utils.messages import format_choice_error
from scloo._utils.types import Ints, Need
from scloo.methods._adapters import Estimator, Function
from scloo.methods._base import Method
from scloo.methods._equivalence import find_equivalent_variants
from scloo.methods._names import as_base_method
from scloo.methods._tuning import get_tuning

_MAX_VALUES = 1000


@dataclass(frozen=True)
class Sweep(Method):
    """A sweep over any parameter of a clustering method. Each value is a candidate.

    Without `at`, the values of a method with a size or resolution are :doc:`compared </embeddings>` at matched numbers
    of clusters. Two values that give the same coordinates, such as `scale` on scaled genes, raise a `ValueError`.

    Parameters
    ----------
    method
        A scikit-learn clusterer; a name or an object from :mod:`scloo.methods`; or a function `f(adata, value, rng)`.
    parameter
        A parameter of the method or of its reduction. For a function it only names the candidates.
    values
        Up to 36 values at matched numbers of clusters, otherwise up to 1,000.
    at
        For scloo's methods, a resolution or a number of clusters to hold fixed instead.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> sweep = scloo.methods.Sweep("leiden", "n_neighbors", [10, 20], at=0.5)
    >>> scloo.tl.loo_validate(adata, sweep, n_folds=5, progress=False)
    >>> list(adata.uns["loo"]["measures"].index)
    ['loo_leiden_n_neighbors_10', 'loo_leiden_n_neighbors_20']
    """

    method: Any
    parameter: str
    values: Iterable[Any]
    at: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.values, str) or not isinstance(self.values, Iterable):
            raise TypeError(f"`values` must be a list, not {self.values!r}.")
        values = [
            value.item() if isinstance(value, np.generic) else value for value in islice(self.values, _MAX_VALUES + 1)
        ]
        if not 0 < len(values) <= _MAX_VALUES:
            count = f"more than {_MAX_VALUES:,}" if values else "0"
            raise ValueError(f"`values` must contain 1 to {_MAX_VALUES:,} values, but contains {count}.")
        object.__setattr__(self, "values", tuple(values))
        object.__setattr__(self, "method", as_base_method(self.method, "method"))
        if isinstance(self.method, Sweep):
            raise TypeError("`method` must not be a Sweep. For two parameters, pass one Sweep per value of the first.")
        if len(self.variants) < len(set(map(repr, values))):
            raise ValueError(f"`values`={values} must format to distinct candidate names (floats use 7 digits).")

    @cached_property
    def variants(self) -> Mapping[str, tuple[Method, Any]]:
        return {
            f"{value:.7g}" if isinstance(value, float) else str(value): self._make_variant(value)
            for value in self.values
        }

    def _make_variant(self, value: Any) -> tuple[Method, Any]:
        """Return the method and the setting that `cluster` receives for one value of the parameter."""
        method = self.method
        if not isinstance(method, Estimator | Function):
            setting = None if self.at is None else get_tuning(method).parse_setting(self.at)
            return set_parameter(method, self.parameter, value), setting
        if self.at is not None:
            raise ValueError(
                f"`at` must be None for an estimator or function, not {self.at!r}. Set its other parameters directly."
            )
        if isinstance(method, Function):
            return method, value
        from sklearn.base import clone

        if self.parameter not in (estimator_parameters := method.estimator.get_params()):
            return set_parameter(method, self.parameter, value, estimator_parameters), None
        return replace(method, estimator=clone(method.estimator).set_params(**{self.parameter: value})), None

    @property
    def is_matched(self) -> bool:
        """Whether the values are compared at matched numbers of clusters, each as a method of its own."""
        is_tunable = not isinstance(self.method, Estimator | Function) and self.method.tuned_by != "itself"
        return self.at is None and is_tunable

    @property
    def tuned_by(self) -> str:
        return "itself"

    @property
    def citations(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(citation for method, _ in self.variants.values() for citation in method.citations))

    @property
    def name(self) -> str:
        return f"{self.method.name}_{self.parameter}"

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset().union(*(method.needs for method, _ in self.variants.values()))

    @property
    def max_cells(self) -> int | None:
        return min((method.max_cells for method, _ in self.variants.values() if method.max_cells), default=None)

    @property
    def releases_gil(self) -> bool:
        return all(method.releases_gil for method, _ in self.variants.values())

    @property
    def parameters(self) -> dict[str, Any]:
        return {**self.method.parameters, self.parameter: None, "at": self.at}

    def check(self, data: Dataset, sizes: Sequence[int]) -> None:
        for method, setting in self.variants.values():
            method.check(data, [setting] if isinstance(setting, int) else [])
        if pair := find_equivalent_variants(data, self.variants):
            raise ValueError(
                f"`parameter`={self.parameter!r} changes nothing on these data between the `values` {pair[0]} and "
                f"{pair[1]}: both cluster the same coordinates in the same way. Remove one of them."
            )

    def cluster(self, fold: Fold, settings: Sequence[str]) -> list[Ints]:
        return [method.cluster(fold, [setting])[0] for method, setting in map(self.variants.__getitem__, settings)]


def set_parameter(method: Any, parameter: str, value: Any, estimator_parameters: Iterable[str] = ()) -> Any:
    """Return a copy of `method` with a field of it or of its reduction replaced.

    `estimator_parameters` are additional valid names to list in the error for an unknown `parameter`.
    """
    method_fields = [field.name for field in fields(method)]
    reduction_fields = [field.name for field in fields(method.reduction)] if "reduction" in method_fields else []
    if parameter in method_fields:
        return replace(method, **{parameter: value})
    if parameter in reduction_fields:
        return replace(method, reduction=replace(method.reduction, **{parameter: value}))
    raise ValueError(
        format_choice_error(
            "parameter", parameter, [*estimator_parameters, *method_fields, *reduction_fields], f"one of {method.name}"
        )
    )
