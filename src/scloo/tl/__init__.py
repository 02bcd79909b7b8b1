"""Tools that compute results and store them in the AnnData."""

from scloo.tl._check import check_clusters
from scloo.tl._consensus import consensus_cluster
from scloo.tl._independent import validate_independent
from scloo.tl._rank import prune, rank_methods
from scloo.tl._validate import loo_validate

__all__ = ["check_clusters", "consensus_cluster", "loo_validate", "prune", "rank_methods", "validate_independent"]
