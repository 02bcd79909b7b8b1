"""Adapters that wrap scikit-learn estimators and user functions as methods."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scloo._resampling.fold import Fold
from scloo._utils.docs import fill_docstring
from scloo._utils.labels import encode_labels
from scloo._utils.types import Ints, Need
from scloo.methods._base import Method
from scloo.methods._docs import DOC_REDUCTION
from scloo.methods._reductions import ReducedMethod
from scloo.methods._seeds import make_seed_key


def _encode_result(labels: Any, fold: Fold) -> Ints:
    """Encode one label per cell of `fold` as integers from 0. The label -1 (noise) is preserved."""
    codes = encode_labels(labels, fold.n_cells, "The method's result")
    is_noise = np.isin(np.asarray(labels).astype(str), ("-1", "-1.0"))
    return np.where(is_noise, -1, codes)


@fill_docstring(reduction=DOC_REDUCTION)
@dataclass(frozen=True, kw_only=True)
class Estimator(ReducedMethod):
    """A scikit-learn clusterer, cloned and seeded for each fit. An estimator in `methods` is wrapped in this.

    The label -1 is noise, for this and any other custom method except inside a consensus. Such cells get a missing
    label in `obs` and no stability, and count toward no cluster's `size`. For the measures, each joins its nearest
    labelled cell; otherwise dropping difficult cells would cost nothing, and every border would be a gap. The measures
    table gains the fraction `noise`, and the clusters table `n_noise`. Ties go to the candidate with less noise, and
    one that labels most cells as noise is not ranked.

    An unset `random_state` is seeded from the run's `rng`.

    Parameters
    ----------
    estimator
        An estimator with `fit_predict`. Its `n_clusters` or `n_components` is set to each size. Without either
        parameter it yields one candidate; use :class:`Sweep` for more.
    {reduction}
    """

    estimator: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if not hasattr(self.estimator, "fit_predict"):
            raise TypeError(
                f"`methods`: {self.estimator!r} needs `fit_predict`. Wrap it in a function `f(adata, size, rng)`."
            )

    @property
    def tuned_by(self) -> str:
        return "size" if self._size_parameter else "itself"

    @property
    def _size_parameter(self) -> str | None:
        return next((name for name in ("n_clusters", "n_components") if name in self.estimator.get_params()), None)

    @property
    def name(self) -> str:
        return type(self.estimator).__name__.lower()

    @property
    def parameters(self) -> dict[str, Any]:
        parameters = super().parameters | self.estimator.get_params(deep=False)
        return {name: value for name, value in parameters.items() if name not in ("estimator", self._size_parameter)}

    def cluster(self, fold: Fold, settings: Sequence[int | None]) -> list[Ints]:
        from sklearn.base import clone

        points = self.reduction.embed(fold)

        def fit_estimator(size: int | None) -> Ints:
            estimator = clone(self.estimator).set_params(**{str(self._size_parameter): size} if size else {})
            if estimator.get_params().get("random_state", 0) is None:
                estimator.set_params(random_state=int(fold.rng(self.name, size).integers(2**31)))
            return _encode_result(estimator.fit_predict(points.astype(np.float64)), fold)

        return [fit_estimator(size) for size in settings]


@dataclass(frozen=True, kw_only=True)
class Function(Method):
    """A user function `f(adata, size, rng) -> labels`. Each call receives a copy of the fold's cells."""

    function: Callable[..., Any]

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)
        return str(getattr(function, "__name__", type(function).__name__)).strip("<>")

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset({"adata"})

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(getattr(self.function, "keywords", {}))

    def cluster(self, fold: Fold, settings: Sequence[Any]) -> list[Ints]:
        adata: Any = fold.data.adata
        obs_names = adata.obs_names[fold.kept]

        def call_function(size: Any) -> Ints:
            labels = self.function(adata[fold.kept].copy(), size, fold.rng("function", make_seed_key(size)))
            index: Any = getattr(labels, "index", None)
            # Align a Series that is indexed by cell names.
            if (
                hasattr(index, "isin")
                and obs_names.is_unique
                and len(index) == len(obs_names)
                and obs_names.isin(index).all()
            ):
                labels = labels.loc[obs_names]
            return _encode_result(labels, fold)

        return [call_function(size) for size in settings]
