"""Abstract base classes of clustering methods and dimensionality reductions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Protocol

import numpy as np

from scloo._geometry.metric_space import compute_squared_distances
from scloo._resampling.fold import Dataset, Fold
from scloo._utils.types import Floats, Ints, Matrix, Need
from scloo.methods._seeds import make_seed_key


class Dendrogram(Protocol):
    """A hierarchy whose leaves are groups of cells."""

    @property
    def leaves(self) -> Ints:
        """The leaf index of each cell."""

    @property
    def linkage(self) -> Floats:
        """SciPy's linkage matrix of the leaves."""

    @property
    def leaf_sizes(self) -> Ints:
        """The number of cells in each leaf."""


@dataclass(frozen=True)
class Details:
    """Additional outputs of one clustering of the full data, besides its labels."""

    measures: Mapping[str, float] = field(default_factory=dict)  # extra columns of the measures table
    per_cluster: Mapping[str, Floats] = field(default_factory=dict)  # extra columns of the clusters table, by label
    graph: Matrix = None  # the connectivities that were clustered
    tree: Dendrogram | None = None  # the dendrogram that was cut
    note: str = ""  # a message for the run's log


@dataclass(frozen=True, kw_only=True)
class _Step(ABC):  # noqa: B024
    """Base class of `Method` and `Reduction`: an immutable set of parameters with citations."""

    def __post_init__(self) -> None:
        # Convert NumPy scalars: candidate names compare reprs, which differ from those of equal Python scalars.
        for name, value in vars(self).items():
            if isinstance(value, np.generic):
                object.__setattr__(self, name, value.item())

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A subclass may replace the algorithm, so it does not inherit `citation`.
        if "citation" not in vars(cls):
            cls.citation = _Step.citation  # type: ignore[method-assign]

    @property
    def citation(self) -> str | None:
        """The publication of this class's algorithm, such as `"Ward 1963"`. Subclasses do not inherit it."""
        return None

    @property
    def citations(self) -> tuple[str, ...]:
        """`citation`, followed by the citations of nested methods and reductions, without duplicates."""
        values = (getattr(self, entry.name) for entry in fields(self))
        nested = (citation for value in values if isinstance(value, _Step) for citation in value.citations)
        return tuple(dict.fromkeys(filter(None, [self.citation, *nested])))


@dataclass(frozen=True, kw_only=True)
class Method(_Step):
    """Base class of clustering methods. An instance holds every parameter except the size or resolution.

    To add a method, subclass this as a frozen dataclass and define `name`, `needs` and `cluster`.
    """

    @property
    def tuned_by(self) -> str:
        """The kind of its settings: `"size"`, `"resolution"`, tree `"level"`, or `"itself"` to use `variants`."""
        return "size"

    @property
    def variants(self) -> Mapping[str, tuple[Method, Any]]:
        """The method and setting of each candidate, keyed by name suffix. Used if `tuned_by` is `"itself"`."""
        return {"": (self, None)}

    @property
    @abstractmethod
    def name(self) -> str:
        """The name used in result tables and `obs` columns."""

    @property
    @abstractmethod
    def needs(self) -> frozenset[Need]:
        """The required inputs. No others are loaded."""

    @property
    def max_cells(self) -> int | None:
        """The maximum number of cells, or `None` for no limit."""
        return None

    @property
    def releases_gil(self) -> bool:
        """Whether `cluster` releases the GIL. If so, slow folds run in threads instead of worker processes."""
        return False

    @property
    def parameters(self) -> dict[str, Any]:
        """The parameters by name. They are stored with the result and distinguish methods of the same `name`."""
        return _flatten_fields(self)

    @property
    def seed_key(self) -> object:
        """The identity of the method in `Fold.rng`: its `name` and `parameters`."""
        return _make_step_key(self.name, self.parameters)

    def check(self, data: Dataset, sizes: Sequence[int]) -> None:
        """Raise `ValueError`, naming the fix, if the method cannot run on `data`. This must be fast.

        `sizes` is empty if the sizes are not yet selected. `max_cells` is checked separately.
        """

    def prepare(self, data: Dataset) -> None:
        """Cache results common to all folds with `data.shared`, so that workers do not recompute them."""

    @abstractmethod
    def cluster(self, fold: Fold, settings: Sequence[Any]) -> Sequence[Ints]:
        """Return one label array per setting (ascending). Labels are integers from 0, or -1 for noise."""

    def details(self, whole: Fold, setting: Any, labels: Ints) -> Details:
        """Return additional outputs for `labels`, which `cluster` just computed on the full-data fold `whole`."""
        return Details()


@dataclass(frozen=True, kw_only=True)
class Reduction(_Step):
    """Base class of dimensionality reductions, which compute the coordinates that a method clusters."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The prefix of the method's name."""

    @property
    @abstractmethod
    def needs(self) -> frozenset[Need]:
        """The required inputs."""

    @property
    def max_cells(self) -> int | None:
        """The maximum number of cells, or `None` for no limit."""
        return None

    @property
    def seed_key(self) -> object:
        """The identity of the reduction in `Fold.rng`: its `name` and fields."""
        return _make_step_key(self.name, _flatten_fields(self))

    def is_fixed(self, data: Dataset) -> bool:
        """Return whether a fold's coordinates are a row subset of the full-data coordinates."""
        return False

    def get_equivalent(self, data: Dataset) -> Reduction:
        """Return a simpler reduction with the same coordinates on `data`, whose neighbors it then shares; or itself."""
        return self

    def prepare(self, data: Dataset) -> None:
        """Cache results common to all folds."""

    @abstractmethod
    def compute(self, fold: Fold) -> Floats:
        """Return the fold's C-contiguous coordinates: float64, unless they are rows of a float32 embedding."""

    def embed(self, fold: Fold) -> Floats:
        """Return the result of `compute`, cached per fold and shared by equal reductions."""
        return fold.get_or_compute(_compute_embedding, self)

    def squared_distances(self, fold: Fold) -> Floats:
        """Return the cached `(n_cells, n_cells)` matrix of squared Euclidean distances. Memory is quadratic."""
        return fold.get_or_compute(_compute_squared_distances, self)


def _compute_embedding(fold: Fold, reduction: Reduction) -> Floats:
    return reduction.compute(fold)


def _compute_squared_distances(fold: Fold, reduction: Reduction) -> Floats:
    return compute_squared_distances(reduction.embed(fold))


def _make_step_key(name: str, parameters: Mapping[str, Any]) -> object:
    # `None` is omitted, so that adding an optional parameter does not change existing seeds.
    return name, make_seed_key({key: value for key, value in parameters.items() if value is not None})


def _flatten_fields(step: Method | Reduction) -> dict[str, Any]:
    """Return the fields of `step` and of its nested steps. On a name collision, the outer field takes precedence."""
    values = {entry.name: getattr(step, entry.name) for entry in fields(step)}
    nested_fields = [_flatten_fields(value) for value in values.values() if isinstance(value, Method | Reduction)]
    direct_fields = {name: value for name, value in values.items() if not isinstance(value, Method | Reduction)}
    return {name: value for mapping in [*nested_fields, direct_fields] for name, value in mapping.items()}
