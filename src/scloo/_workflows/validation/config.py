"""The configuration of a validation run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from scloo._resampling.split_plan import SplitPlan
from scloo._utils.param_validation import check_choice, check_count
from scloo._utils.types import Ints, Need
from scloo._workflows.memory import Workload
from scloo._workflows.parameter_grid import ParameterGrid
from scloo._workflows.validation.protocols import Protocol
from scloo.methods._base import Method

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True)
class ValidationConfig:
    """The validated arguments of `tl.loo_validate`, with the protocol's defaults applied."""

    protocol: Protocol
    methods: Mapping[str, Method]
    are_default_methods: bool
    split_plan: SplitPlan
    grid: ParameterGrid
    space: str
    metric: str | None  # canonical name; None: selected from the data
    cn_neighbors: int
    reference: Ints | None
    groups: pd.Categorical | None
    batches: pd.Categorical | None
    compare: Mapping[str, pd.Categorical]
    parent_name: str | None  # the name of the cluster that `restrict_to` selects

    def __post_init__(self) -> None:
        check_choice("space", self.space, ("embedding", "expression"))
        check_count("cn_neighbors", self.cn_neighbors)

    @property
    def effective_split_plan(self) -> SplitPlan:
        """`split_plan`, which may stop early unless the user set the methods, the sizes or the resolutions."""
        is_default = self.are_default_methods and self.grid.is_default
        return self.split_plan.allow_early_stopping() if is_default else self.split_plan

    @property
    def needs(self) -> set[Need]:
        """The inputs that the methods and measures read."""
        measure_needs: set[Need] = {"embedding"} if self.space == "embedding" else {"embedding", "genes"}
        return measure_needs.union(*(method.needs for method in self.methods.values()))

    @property
    def workload(self) -> Workload:
        """The description of this run for the memory estimate."""
        n_resolutions = None if self.grid.resolutions is None else len(self.grid.resolutions)
        return Workload(methods=self.methods, sizes=self.grid.sizes, n_resolutions=n_resolutions, space=self.space)
