"""Type aliases shared by all layers."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
# Cells by genes: a C-ordered NumPy array or a SciPy CSR array, of float32 or float64.
Matrix: TypeAlias = Any
# The inputs that a method can require; each is a field of `Dataset`.
Need: TypeAlias = Literal["embedding", "graph", "genes", "all_genes", "counts", "adata"]
