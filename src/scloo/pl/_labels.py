"""Formatting of user-supplied names as plot labels."""

from __future__ import annotations

from collections.abc import Iterable

import matplotlib as mpl

from scloo._reporting.formatting import format_cell_subset_note
from scloo._store import StoredValidation

_INCHES_PER_CHARACTER = 0.068


def escape_mathtext(name: object) -> str:
    """Escape dollar signs, so that Matplotlib does not parse `name` as mathtext."""
    return str(name).replace("$", r"\$") if mpl.rcParams["text.parse_math"] else str(name)


def format_labels(names: Iterable[object], max_length: int = 36) -> list[str]:
    """Return escaped single-line labels, elided to `max_length` characters unless that creates duplicates."""
    full_names = [" ".join(str(name).splitlines()) for name in names]
    half_length = max_length // 2
    short_names = [
        name if len(name) <= max_length else f"{name[: half_length - 1]}…{name[-half_length:]}" for name in full_names
    ]
    return [
        escape_mathtext(name) for name in (short_names if len(set(short_names)) == len(set(full_names)) else full_names)
    ]


def format_candidate_labels(stored: StoredValidation, candidates: Iterable[str]) -> list[str]:
    """Return candidate labels without the run-key prefix; user-supplied columns keep their names."""
    reclustered = stored.measures["reclustered"]
    return format_labels(name.removeprefix(f"{stored.key}_") if reclustered[name] else name for name in candidates)


def estimate_text_width(labels: Iterable[str]) -> float:
    """Estimate the width of the longest label in inches."""
    return _INCHES_PER_CHARACTER * max(map(len, labels), default=0)


def format_cell_note(stored: StoredValidation) -> str:
    """Return a note if the stored results cover other cells than the current AnnData, otherwise an empty string."""
    return format_cell_subset_note(stored.get_original_clustering(stored.measures.index[0]))
