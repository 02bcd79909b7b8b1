"""Key names and the stored format. No other package depends on either.

Only flat tables, categoricals, arrays and scalars are stored, because little else survives both h5ad and zarr.
"""

from scloo._store.cluster_check import find_clustering, read_cluster_check
from scloo._store.keys import make_best_column_name, make_candidate_column_name
from scloo._store.validation import check_candidate_columns, check_validation_keys, write_validation
from scloo._store.validation_result import StoredValidation

__all__ = [
    "StoredValidation",
    "make_best_column_name",
    "make_candidate_column_name",
    "check_candidate_columns",
    "check_validation_keys",
    "find_clustering",
    "read_cluster_check",
    "write_validation",
]
