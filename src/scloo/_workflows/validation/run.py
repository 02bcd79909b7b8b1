"""Evaluation of the fitted candidates on all cells and in every fold."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from scloo._parallel.cores import map_tasks
from scloo._resampling.fold import Dataset, Fold
from scloo._utils import size_thresholds
from scloo._utils.arrays import as_dense, project_to_row_space
from scloo._utils.messages import RunLog
from scloo._utils.types import Floats
from scloo._workflows.validation.candidates import Candidate, FitResult
from scloo._workflows.validation.config import ValidationConfig
from scloo._workflows.validation.convergence import FoldConvergence
from scloo._workflows.validation.fold_job import FoldJob
from scloo._workflows.validation.tables import ResultTableBuilder
from scloo.methods._reductions import PCA
from scloo.methods._tuning import get_tuning
from scloo.metrics import _sample
from scloo.metrics._context import FullDataContext

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class ValidationResult:
    """The in-memory output of a validation, before `_store` writes it to an AnnData."""

    candidates: Sequence[Candidate]
    tables: dict[str, pd.DataFrame]
    cell_stability: Floats  # shape (n_cells, n_candidates)
    params: dict[str, Any]


def run_validation(data: Dataset, fit: FitResult, config: ValidationConfig, log: RunLog) -> ValidationResult:
    """Compute the measures of the candidates on all cells and in every fold, and build the result tables."""
    plan = config.effective_split_plan
    metric = config.metric or (data.graph_metric if config.space == "embedding" else "euclidean")
    candidates = fit.candidates
    if is_estimated := _sample.is_estimated(data.n_cells):
        log(
            f"Above {size_thresholds.MAX_CELLS_EXACT_MEASURES:,} cells, CN, SW, IGP, AD and agreement are "
            "estimated from a sample of each cluster; see the columns ending in `_se`. "
            "DI is left out, as a sample misses extremes."
        )
    embedding = PCA().embed(Fold(data)) if data.embedding is None or not is_estimated else data.embedding
    points = data.genes if config.space == "expression" else embedding
    if metric == "euclidean" and points.shape[1] > data.n_cells:
        # ADM needs these coordinates anyway, and they make every distance cheaper.
        points = project_to_row_space(as_dense(points))
    full_data = FullDataContext(
        np.array([candidate.labels for candidate in candidates]),
        points,
        metric=metric,
        reference=config.reference,
        cn_neighbors=config.cn_neighbors,
        is_estimated=is_estimated,
    )
    builder = ResultTableBuilder(candidates, full_data, plan.n_stability_folds)
    convergence = FoldConvergence(full_data.label_matrix, fit.tree_size or 0)
    job = FoldJob(data, candidates, full_data)
    fold_results = map_tasks(
        job,
        plan.splits,
        n_cells=data.n_cells,
        use_threading=config.workload.use_threading,
        unit="fold" if log.show_progress else None,
    )
    with closing(fold_results):
        # Unlike `zip`, this holds no reference to a result while the next fold runs.
        for n_splits, split in enumerate(plan.splits, 1):
            result = next(fold_results)
            builder.add_fold(split, result)
            convergence.add_fold(result)
            del result
            if plan.min_splits and n_splits >= plan.min_splits and convergence.is_settled:
                plan = replace(plan, splits=plan.splits[:n_splits])
                break
        else:
            next(fold_results, None)
    for method, failures in builder.failures.items():
        fold_name, message = failures[0]
        log.warn(
            f"{method} failed in {len(failures)} of {len(plan.splits)} folds; its measures come from the others. "
            f"In {fold_name!r}: {message}"
        )
    folds = builder.build_folds_table()
    similarity = builder.build_similarity_table()
    tables = {
        "measures": builder.build_measures_table(folds, similarity),
        "folds": folds,
        "clusters": builder.build_clusters_table(config.groups),
        "similarity": similarity,
    }
    resolutions = {
        candidate.setting
        for candidate in fit.fitted
        if get_tuning(config.methods[candidate.method_name]).accepts_resolutions
    }
    params = {
        "protocol": config.protocol.name,
        "methods": list(dict.fromkeys(candidate.method_name for candidate in fit.fitted)),
        "sizes": list(fit.sizes),
        "resolutions": config.grid.resolutions and sorted(resolutions),
        "compare": list(config.compare),
        "space": config.space,
        "metric": metric,
        "cn_neighbors": config.cn_neighbors,
        "leave_out": plan.leave_out,
        "n_folds": plan.count_splits("main"),
        "n_reseeds": plan.count_splits("reseed"),
    }
    return ValidationResult(candidates, tables, builder.compute_cell_stability(), params)
