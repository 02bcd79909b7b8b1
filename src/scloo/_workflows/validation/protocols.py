"""The default settings for each value of `protocol`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from scloo._utils import size_thresholds
from scloo._utils.messages import RunLog
from scloo.methods._base import Method
from scloo.methods._names import PAPER_METHODS
from scloo.methods._registry import resolve_methods


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """A set of defaults for `tl.loo_validate`. Explicit arguments override them."""

    name: str
    methods: Mapping[str, int | None]  # name -> maximum n_cells at which it is a default; None: no extra limit
    sizes: tuple[int, ...] | None  # None: selected from the data
    space: str
    leave_one_out: bool
    follow_pipeline: bool


PROTOCOLS = {
    "scanpy": Protocol(
        name="scanpy",
        methods={"tree": None, "leiden": None, "pca_kmeans": None, "pca_ward": size_thresholds.MAX_CELLS_DEFAULT_WARD},
        sizes=None,
        space="embedding",
        leave_one_out=False,
        follow_pipeline=True,
    ),
    "paper": Protocol(
        name="paper",
        methods=dict.fromkeys(PAPER_METHODS.values()),
        sizes=tuple(range(2, 11)),
        space="expression",
        leave_one_out=True,
        follow_pipeline=False,
    ),
}


def select_methods(
    method_spec: Any, protocol: Protocol, n_cells: int, has_counts: bool, log: RunLog
) -> dict[str, Method]:
    """Resolve the `methods` argument (`None` for the protocol's defaults) to methods by name.

    Default methods are skipped above the protocol's cell limit for them, or if they need counts and there are none.
    """
    methods = resolve_methods(list(protocol.methods) if method_spec is None else method_spec)
    for name, method in list(methods.items()):
        if method_spec is None and n_cells > (protocol.methods[name] or n_cells):
            log(f"{name} is left out above {protocol.methods[name]:,} cells, as it is quadratic; `methods` can add it.")
            del methods[name]
        elif method_spec is None and "counts" in method.needs and not has_counts:
            log.warn(f"{name} is left out, as it needs counts: keep them in layers['counts'], or pass `counts_layer`.")
            del methods[name]
        else:
            check_cell_limit(name, method, n_cells)
    return methods


def check_cell_limit(name: str, method: Method, n_cells: int) -> None:
    """Raise `ValueError` if `n_cells` exceeds `method.max_cells`."""
    if n_cells > (method.max_cells or n_cells):
        raise ValueError(
            f"`methods`: {name} takes at most {method.max_cells:,} cells, but n_obs={n_cells:,}. "
            "Use 'leiden' or 'pca_kmeans', which have no limit, or subsample with sc.pp.sample."
        )
