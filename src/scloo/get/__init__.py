"""Accessors that return stored results as tables and text. All return copies."""

from scloo.get._page import html_report
from scloo.get._scanpy_code import scanpy_calls
from scloo.get._separation import borders, cut, replication, verdicts
from scloo.get._tables import cell_stability, clusters, folds, measures, methods_text, ranking, report

__all__ = [
    "borders",
    "cell_stability",
    "clusters",
    "cut",
    "folds",
    "html_report",
    "measures",
    "methods_text",
    "ranking",
    "replication",
    "report",
    "scanpy_calls",
    "verdicts",
]
