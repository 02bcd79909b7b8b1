"""The report of `tl.validate_independent`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from scloo._reporting.formatting import format_count, format_list, format_optional_list, format_report_lines

if TYPE_CHECKING:
    import pandas as pd


def format_independent_report(clusters: pd.DataFrame, params: Mapping[str, Any], key: str) -> str:
    """Return the report for the per-cluster table `clusters` of the result under `key`."""
    is_reproduced = clusters["reproduced"]
    is_untested = clusters["clearness"].isna()
    found_text = f"{is_reproduced.sum()} of the {len(clusters)} clusters of {params['candidate']} are reproduced"
    names = format_optional_list(clusters.index[is_reproduced], "")
    lines = [("Found", f"{found_text}: {names}" if names else found_text)]
    if names := format_list(clusters.index[~is_reproduced & ~is_untested]):
        lines.append(("Doubt", f"not significantly separated from a neighbouring cluster in the new data: {names}"))
    if names := format_list(clusters.index[is_untested]):
        lines.append(
            ("Untested", f"too few new cells were assigned to these clusters, or to their neighbours: {names}")
        )
    if params["adjustments"]:
        lines.append(("Values", params["adjustments"]))
    n_unassigned = params["n_unassigned"]
    unassigned_text = (
        f"{format_count(n_unassigned, 'new cell resembles', 'new cells resemble')} no cluster, and got no label"
    )
    return format_report_lines(
        [*lines, ("Labels", f"in other.obs[{key!r}]; {unassigned_text if n_unassigned else 'every new cell has one'}")]
    )
