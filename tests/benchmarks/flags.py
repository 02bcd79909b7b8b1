"""Accuracy of the flags on real datasets, with 95% bootstrap intervals over studies.

    python tests/benchmarks/flags.py labels [DATASET ...]   # injected groups, published types, threshold validation
    python tests/benchmarks/flags.py nulls [DATASET ...]    # gaps with shuffled genes, and at two depths

Needs `SCLOO_SHARED`. Each takes one to two minutes.
"""

import sys
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

sys.path.insert(0, str(Path(__file__).parents[1]))

import scloo
from scloo._flags.profiles import ClusterProfiles
from scloo._flags.rules import MAX_UNEXPLAINED, FlagRules, select_flags
from scloo._flags.tables import score_clusters
from scloo._input.gene_sample import read_cell_sample
from support.artifacts import ARTIFACTS, INJECTED, add_mitochondrial_genes, inject_artifact, log_normalize
from support.scoring import get_study, list_datasets

THRESHOLD_GRID = np.arange(0.05, 0.75, 0.05).round(2)
# The targets allow 10% of missed groups and 5% of flagged types, so a flagged type costs twice as much.
FALSE_FLAG_COST = 2
MIN_GENES = 500
MIN_PARENT_SIZE = 60
MAX_TYPE_SIZE = 200
NULL_SIZE = 600


def score_labels(adata, labels):
    """Return the unexplained fractions, flags and parents of each assessed label; an empty table without genes."""
    labels = pd.Categorical(labels).remove_unused_categories()
    names = np.append(np.array(labels.categories, object), "")
    if (sample := read_cell_sample(adata, labels.codes, len(labels.categories), None)) is None:
        return pd.DataFrame()
    profiles = ClusterProfiles(*sample, len(labels.categories))
    rules = FlagRules(profiles, np.bincount(labels.codes[labels.codes >= 0]))
    scores, parents = score_clusters(profiles, rules)
    table = pd.DataFrame(scores, names[:-1]).assign(parents=[set(pair) for pair in names[parents]])
    return table[rules.is_assessed]


def read_counts(adata, rng):
    """Return the counts and labels of up to `MAX_TYPE_SIZE` cells per type; `None` unless `adata` has enough counts."""
    if adata.uns["units"] != "counts" or adata.n_vars < MIN_GENES:
        return None
    labels = adata.obs["cell_type"].astype(object).reset_index(drop=True).dropna()
    labels = labels.sample(frac=1, random_state=rng).groupby(labels).head(MAX_TYPE_SIZE).sort_index()
    return sparse.csr_array(adata.X)[labels.index.to_numpy()], labels


def score_injected_groups(adata, rng):
    """Yield the scores of a group with each artifact, drawn from one type and, except doublets, from all types."""
    if (result := read_counts(adata, rng)) is None:
        return
    counts, labels = result
    counts, genes = add_mitochondrial_genes(counts, adata.var_names, rng)
    sizes = labels.value_counts()
    large_types = sizes.index[sizes >= MIN_PARENT_SIZE]
    for artifact in ARTIFACTS if len(large_types) > 1 else ():
        for origin in ("one type", "all types")[: 1 if artifact == "doublet" else 2]:
            parents = rng.choice(large_types, 2 if artifact == "doublet" else 1, replace=False)
            n_cells = int(rng.integers(15, sizes[parents].min() // 3 + 1))
            parents = list(parents if origin == "one type" else sizes.index)
            new_counts, new_labels = inject_artifact(counts, labels, artifact, parents, n_cells, rng)
            row = score_labels(log_normalize(new_counts, genes, new_labels), new_labels).loc[INJECTED]
            yield {**row, "expected": artifact, "origin": origin, "has_parents": row["parents"] == set(parents)}


def collect_scores(paths):
    """Return the scores of published types (`expected` is "") and of injected groups."""
    tables = []
    for index, path in enumerate(paths):
        adata = ad.read_h5ad(path)
        published = score_labels(adata, adata.obs["cell_type"]).assign(expected="")
        injected = pd.DataFrame(score_injected_groups(adata, np.random.default_rng([index, 0])))
        tables.append(pd.concat([published, injected]).assign(dataset=path.stem, study=get_study(path.stem)))
    return pd.concat(tables).rename_axis("label").reset_index()


def find_errors(scores, thresholds):
    """Return a mask of the injected groups without their flag, and of the types with one other than the cell cycle."""
    rows = scores[list(thresholds)].to_dict("records")
    flags = [set(select_flags(row, thresholds)) - {"cell_cycle"} for row in rows]
    pairs = zip(flags, scores["expected"], strict=True)
    return pd.Series([expected not in row if expected else bool(row) for row, expected in pairs], scores.index)


def validate_thresholds(scores):
    """Return the errors under thresholds fitted without each row's study, and those thresholds by study."""
    errors = {
        flag: pd.DataFrame({value: find_errors(scores, MAX_UNEXPLAINED | {flag: value}) for value in THRESHOLD_GRID})
        for flag in ARTIFACTS
    }
    held_out_errors = []
    fitted = {}
    for study, rows in scores.groupby("study"):
        is_training = scores["study"] != study
        fitted[study] = {}
        for flag, table in errors.items():
            missed = table[is_training & (scores["expected"] != "")].mean()
            costs = missed + FALSE_FLAG_COST * table[is_training & (scores["expected"] == "")].mean()
            fitted[study][flag] = np.median(costs.index[costs == costs.min()])
        held_out_errors.append(find_errors(rows, MAX_UNEXPLAINED | fitted[study]))
    return pd.concat(held_out_errors).sort_index(), pd.DataFrame(fitted).T


def format_rate(values, studies):
    """Return the mean of `values`, with its 95% interval from resampling `studies`."""
    totals = values.astype(float).groupby(studies).agg(["sum", "count"]).to_numpy()
    resampled = totals[np.random.default_rng(0).integers(len(totals), size=(2000, len(totals)))].sum(axis=1)
    low, high = np.quantile(resampled[:, 0] / resampled[:, 1], [0.025, 0.975])
    return f"{values.mean():.1%} of {len(values)} ({low:.1%} to {high:.1%})"


def report_labels(scores):
    held_out_errors, fitted = validate_thresholds(scores)
    print("Thresholds fitted with a study left out:", fitted.describe().loc[["min", "50%", "max"]], sep="\n")
    studies = scores["study"]
    for title, errors in (("Shipped", find_errors(scores, MAX_UNEXPLAINED)), ("Left out", held_out_errors)):
        print(f"{title}: published types flagged: {format_rate(errors[scores['expected'] == ''], studies)}")
        print(f"{title}: injected groups with their flag: {format_rate(~errors[scores['expected'] != ''], studies)}")
        for (artifact, origin), rows in scores.groupby(["expected", "origin"]):
            print(f"  {artifact}, from {origin}: {format_rate(~errors[rows.index], studies)}")
    doublets = scores[(scores["expected"] == "doublet") & (scores["doublet"] < MAX_UNEXPLAINED["doublet"])]
    print(f"Flagged doublets with both parents right: {format_rate(doublets['has_parents'], studies)}")


def shuffle_genes(adata, cells, rng):
    """Return the counts of up to `NULL_SIZE` of `cells`, with each gene permuted independently."""
    rows = sparse.csr_array(adata.X)[rng.permutation(cells)[:NULL_SIZE]]
    return rng.permuted(np.rint(rows.toarray()).astype(np.int64), axis=0)


def make_nulls(adata, rng):
    """Yield the kind and counts of all types shuffled, whose markers stay on or off, and of one type at two depths."""
    largest_type = np.flatnonzero(adata.obs["cell_type"] == adata.obs["cell_type"].mode()[0])
    if adata.uns["units"] != "counts" or adata.n_vars < MIN_GENES or len(largest_type) < NULL_SIZE / 3:
        return
    yield "shuffled genes", shuffle_genes(adata, np.arange(adata.n_obs), rng)
    counts = shuffle_genes(adata, largest_type, rng)
    yield "two depths", rng.binomial(counts, rng.choice([1, rng.uniform(0.1, 0.33)], (len(counts), 1)))


def report_nulls(paths):
    rows = []
    for index, path in enumerate(paths):
        source = ad.read_h5ad(path)
        for kind, counts in make_nulls(source, np.random.default_rng([index, 2])):
            adata = log_normalize(counts, source.var_names, np.zeros(len(counts)))
            scloo.tl.loo_validate(adata, "tree", n_folds=2, n_reseeds=0, n_jobs=1, progress=False)
            scloo.tl.rank_methods(adata, report=False)
            gaps = scloo.get.borders(adata, n_markers=0).query("kind == 'gap'")
            rows.append((kind, get_study(path.stem), len(gaps) > 0, adata.uns["loo"]["supported"]))
            print(path.stem, *rows[-1], gaps["driver"].tolist(), flush=True)
    for kind, table in pd.DataFrame(rows, columns=["kind", "study", "has_gap", "supported"]).groupby("kind"):
        print(f"{kind}: a gap in the embedding: {format_rate(table['has_gap'], table['study'])}")
        print(f"{kind}: supported: {format_rate(table['supported'], table['study'])}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    mode, *names = sys.argv[1:]
    paths = [path for path in list_datasets() if not names or path.stem in names]
    if mode == "nulls":
        report_nulls(paths)
    else:
        report_labels(collect_scores(paths))
