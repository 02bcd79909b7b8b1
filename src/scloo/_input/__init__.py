"""Conversion of an AnnData to validated arrays."""

from scloo._input.columns import read_clusters, read_column, read_compared_columns, read_reference
from scloo._input.matrices import AS_PCA
from scloo._input.options import InputOptions, check_adata
from scloo._input.reader import InputReader

__all__ = [
    "AS_PCA",
    "InputOptions",
    "InputReader",
    "check_adata",
    "read_clusters",
    "read_column",
    "read_compared_columns",
    "read_reference",
]
