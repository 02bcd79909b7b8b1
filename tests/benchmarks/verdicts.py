"""What the verdicts of `check_clusters` do to Leiden, to labels from genotype and to perturbed published labels.

Two types are distinct if each has 20 cells and a cross-validated classifier separates them at a balanced accuracy
of 0.95. Cytocipher pins old libraries, so install it with `pip install --no-deps cytocipher`.
"""

import argparse
import time
import warnings
from collections import defaultdict
from functools import partial
from itertools import combinations

import anndata
import labelled
import numpy as np
import pandas as pd
import scanpy as sc
from labelled import print_rate, scoring, simulate
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_limits

import scloo
from scloo._input import AS_PCA, InputOptions, InputReader
from scloo._resampling.split_plan import SplitPlan
from scloo._utils.messages import RunLog
from scloo._workflows.cluster_check import CLUSTER_CHECK_WORKLOAD, run_cluster_check

GENOTYPE_DATASETS = (
    "cellbench_10x_5cl",
    "cellbench_celseq2",
    "cellbench_celseq2_5cl",
    "cellbench_dropseq",
    "jurkat_rare",
)
QUIET_OPTIONS = {"n_jobs": 1, "progress": False, "report": False}


def run_leiden(options):
    """Score Leiden with the verdicts applied. No verdict depends on the folds, so none are run."""
    rows = []
    log = RunLog(show_progress=False)
    for name in options.sets:
        adata, annotations = labelled.load_preprocessed_dataset(name)
        columns = {resolution: labelled.run_leiden(adata, resolution).array for resolution in (0.1, 1, 4)}
        answers = {"unchecked": columns[1]}
        reader = InputReader(adata, InputOptions(None, None, AS_PCA, False, None, None, None), {"embedding"}, log)
        with reader.open_dataset(CLUSTER_CHECK_WORKLOAD, 0, 1) as (data, _):
            for resolution, column in columns.items():
                check = run_cluster_check(data, column, None, SplitPlan(data.n_cells, [], 1), log)
                answers[f"Leiden at {resolution}, checked"] = check.labels
        for answer, labels in answers.items():
            scores = scoring.score_clusters(annotations["cell_type"], labels)
            rows.append({"dataset": name, "study": scoring.get_study(name), "answer": answer, **scores})
    by_answer = dict(list(pd.DataFrame(rows).groupby("answer")))
    baseline = by_answer.pop("unchecked")
    for answer, scores in by_answer.items():
        print(f"{answer}: {labelled.format_against_baseline(scores, baseline)}", flush=True)


def run_genotype(options):
    verdicts = []
    for name in GENOTYPE_DATASETS:
        adata, annotations = labelled.load_preprocessed_dataset(name)
        adata.obs["line"] = annotations["cell_type"]
        scloo.tl.check_clusters(adata, "line", n_folds=1, **QUIET_OPTIONS)
        verdicts.append(scloo.get.verdicts(adata, "line", n_markers=0))
    table = pd.concat(verdicts, keys=GENOTYPE_DATASETS)
    is_changed = table["verdict"].isin(["split", "merge"])
    print(table.loc[is_changed, "reason"].to_csv(header=False))
    print_rate("lines split or merged", is_changed)
    print_rate("lines split or merged without a flag", is_changed & ~table["reason"].str.contains("Flagged"))


def run_stability(options):
    """Print the fraction of real types, and of k-means slices of one population, below each stability."""
    stabilities = defaultdict(list)
    for rng in map(np.random.default_rng, range(12)):
        n_features = rng.choice([5, 20, 50])
        types = np.repeat(np.arange(6), [300, 200, 100, 50, 25, 12])
        centers = np.eye(6, n_features) * rng.uniform(5, 8) / np.sqrt(2)
        noise = rng.normal(size=(len(types), n_features))
        cases = {"types 5 to 8 deviations apart": (noise + centers[types], types)}
        for shape, scales in {"round": 1, "elongated": np.r_[4, np.ones(n_features - 1)]}.items():
            slices = KMeans(rng.integers(2, 16), n_init=1, random_state=0).fit_predict(noise * scales)
            cases[f"slices of one {shape} Gaussian"] = noise * scales, slices
        for case, (points, labels) in cases.items():
            adata = anndata.AnnData(obsm={"X_latent": points})
            adata.obs["manual"] = labels
            scloo.tl.check_clusters(adata, "manual", **QUIET_OPTIONS)
            stabilities[case] += list(scloo.get.verdicts(adata, "manual")["stability"])
    for case, values in stabilities.items():
        for threshold in (0.5, 0.6, 0.7, 0.8):
            print_rate(f"{case}, below {threshold}", np.array(values) < threshold)


def run_speed(options):
    """Print the CPU seconds of the default call, and of checks of 5 types and of 1,000 slices of them."""
    adata = simulate.simulate_cell_types([2000] * 5)
    sc.pp.pca(adata)
    adata.obs["slices"] = KMeans(1000, n_init=1, max_iter=3, init="random", random_state=0).fit_predict(
        adata.obsm["X_pca"]
    )
    calls = {
        "warm-up": partial(scloo.tl.check_clusters, adata, "type", n_folds=1, **QUIET_OPTIONS),
        "default call": partial(scloo.tl.loo_validate, adata, n_jobs=1, progress=False),
        **{name: partial(scloo.tl.check_clusters, adata, name, **QUIET_OPTIONS) for name in ("type", "slices")},
    }
    for name, call in calls.items():
        started = time.process_time()
        call()
        print(f"{name}: {time.process_time() - started:.1f} s", flush=True)


def find_distinct_pairs(points, types):
    counts = types.value_counts()
    classifier = LinearDiscriminantAnalysis("lsqr", "auto", priors=[0.5, 0.5])

    def compute_accuracy(pair):
        cells = types.isin(pair).to_numpy()
        return cross_val_score(classifier, points[cells], types[cells], cv=3, scoring="balanced_accuracy").mean()

    return [pair for pair in combinations(counts.index[counts >= 20], 2) if compute_accuracy(pair) >= 0.95]


def run_scloo(adata, labels, n_folds):
    adata.obs["manual"] = pd.Categorical(labels)
    scloo.tl.check_clusters(adata, "manual", n_folds=n_folds, n_jobs=1, progress=False, report=False)
    return adata.obs["manual_checked"]


def run_cytocipher(adata, labels, n_folds):
    import cytocipher

    adata = adata.copy()
    adata.obs["manual"] = pd.Categorical(pd.factorize(labels)[0].astype(str))
    cytocipher.tl.get_markers(adata, "manual", verbose=False)
    cytocipher.tl.code_enrich(adata, "manual", verbose=False)
    cytocipher.tl.merge_clusters(adata, "manual", squash_exception=True, verbose=False)
    return adata.obs["manual_merged"]


def have_same_label(checked, first, second):
    return checked[first].mode()[0] == checked[second].mode()[0]


def generate_trials(types, pairs, rng, count):
    """Yield the trial's description, the perturbed labels, and the masks of the two affected groups of cells."""
    counts = types.value_counts()
    for name in rng.permutation(counts.index[counts >= 20])[:count]:
        is_member = types == name
        is_first_half = rng.random(len(types)) < 0.5
        yield (
            "a type cut at random: merged",
            types.mask(is_member & is_first_half, "half"),
            is_member & is_first_half,
            is_member & ~is_first_half,
        )
    for a, b in rng.permutation(pairs)[:count]:
        yield "two distinct types lumped: split", types.replace(a, b), types == a, types == b


def run_perturbed(options):
    tools = {"scloo": run_scloo} | ({"Cytocipher": run_cytocipher} if options.cytocipher else {})
    outcomes = defaultdict(list)
    seconds = defaultdict(list)
    for name in options.sets:
        adata, annotations = labelled.load_preprocessed_dataset(name)
        types = annotations["cell_type"].astype(object).fillna("unlabelled").astype(str).astype(object)
        pairs = find_distinct_pairs(adata.obsm["X_pca"], types)
        for tool, run in tools.items():
            checked = run(adata, types, 1)
            outcomes[tool, "distinct types: merged"] += [
                have_same_label(checked, types == a, types == b) for a, b in pairs
            ]
            for kind, labels, first, second in generate_trials(types, pairs, np.random.default_rng(0), options.trials):
                started = time.perf_counter()
                # No verdict depends on the folds.
                checked = run(adata, labels, None if options.cytocipher else 1)
                seconds[tool].append(time.perf_counter() - started)
                outcomes[tool, kind].append(have_same_label(checked, first, second) == kind.endswith("merged"))
                if not outcomes[tool, kind][-1]:
                    print(f"{tool} missed in {name}, {kind}: {set(types[first | second])}", flush=True)
    for (tool, kind), results in outcomes.items():
        print_rate(f"{tool}, {kind}", results)
    print({tool: f"{np.mean(times):.1f} s a run" for tool, times in seconds.items()})


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("run_"): part
        for part in (run_leiden, run_genotype, run_stability, run_speed, run_perturbed)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--sets", nargs="+", default=labelled.list_dataset_names())
    parser.add_argument("--trials", type=int, default=4, help="of each kind in each set")
    parser.add_argument("--cytocipher", action="store_true", help="also run it, and time both with default folds")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for part_name in arguments.parts:
            parts[part_name](arguments)
