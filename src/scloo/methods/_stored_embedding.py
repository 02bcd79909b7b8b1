"""The `StoredEmbedding` reduction."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from scloo._resampling.fold import Dataset, Fold
from scloo._utils.types import Floats, Need
from scloo.methods._base import Reduction


@dataclass(frozen=True, kw_only=True)
class StoredEmbedding(Reduction):
    """The first `n_comps` columns (default: all) of `Dataset.embeddings[use_rep]`, held fixed in the folds."""

    use_rep: str
    n_comps: int | None = None

    @property
    def name(self) -> str:
        return "embedding"

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset({"embedding"})

    def is_fixed(self, data: Dataset) -> bool:
        return True

    def compute(self, fold: Fold) -> Floats:
        return np.ascontiguousarray(fold.data.embeddings[self.use_rep][fold.kept, : self.n_comps])

    def embed(self, fold: Fold) -> Floats:
        # Not cached: indexing is fast, and the copies are large.
        return self.compute(fold)
