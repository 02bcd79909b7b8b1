"""Plots of stored results. They modify neither the AnnData nor Matplotlib's `rcParams`.

As in Scanpy, a function returns `None` if it shows its plot. With `show=False`, it returns the axes, or the figure if
there are several panels.
"""

from scloo.pl._checks import independent, replication, verdicts
from scloo.pl._clustree import clustree
from scloo.pl._consensus import consensus_curves, consensus_matrix, consensus_tracking
from scloo.pl._heatmap import consensus_heatmap
from scloo.pl._measures import measures
from scloo.pl._ranking import ranking
from scloo.pl._scores import scores
from scloo.pl._stability import cell_stability, cluster_stability
from scloo.pl._summary import summary
from scloo.pl._tree import tree

__all__ = [
    "cell_stability",
    "cluster_stability",
    "clustree",
    "consensus_curves",
    "consensus_heatmap",
    "consensus_matrix",
    "consensus_tracking",
    "independent",
    "measures",
    "ranking",
    "replication",
    "scores",
    "summary",
    "tree",
    "verdicts",
]
