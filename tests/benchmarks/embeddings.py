"""Score the ranking of embeddings and parameters against cell types that the runs do not see.

`python -m benchmarks.embeddings CASE --cache DIRECTORY`, from `tests`, where CASE is `parameters`, `harmony`,
`simulated` or `cost`. Runs are cached, so that the ranking can be scored again without clustering. They use scloo's own
Leiden solver and few folds, to save time. `--prepared` names a directory of pickled results of `prepare_dataset`, as
`RECIPE/NAME.pkl`.
"""

import argparse
import pickle
import time
import warnings
from functools import partial
from pathlib import Path

import pandas as pd

import scloo
from scloo._utils import constants
from scloo._workflows.ranking import rank_candidates
from support.scoring import DATA_DIRECTORY, get_study, list_datasets, prepare_dataset, score_clusters
from support.simulate import OVERCORRECTIONS, simulate_integrations

PARAMETER_LISTS = {"n_pcs": [5, 15, 50], "n_neighbors": [5, 15, 40]}
SCANPY_DEFAULTS = "leiden_n_pcs_50_n_neighbors_15"
MIN_F1_DIFFERENCE = 0.05
STABILITY_WEIGHTS = (0, 0.1, 0.25, 0.5, 1)  # relative to that of the explained variance
N_SIMULATIONS = 60


def load_dataset(name, recipe, prepared_directory):
    if prepared_directory is None:
        return prepare_dataset(DATA_DIRECTORY / f"{name}.h5ad", recipe)
    return pickle.loads((prepared_directory / recipe / f"{name}.pkl").read_bytes())


def run_comparison(adata, cell_types, **options):
    """Return the stored result, with the `labels` and the mean `f1` of each candidate."""
    method = scloo.methods.Leiden(igraph=False)
    scloo.tl.loo_validate(adata, method, n_folds=3, n_reseeds=0, n_jobs=1, progress=False, **options)
    entry = dict(adata.uns["loo"])
    entry["labels"] = adata.obs[entry["measures"].index]
    entry["f1"] = entry["labels"].apply(lambda labels: score_clusters(cell_types, labels)["f1"])
    return entry


def run_parameters(name, prepared_directory):
    adata, annotations = load_dataset(name, "logged", prepared_directory)
    return run_comparison(adata, annotations["cell_type"], allow_counts=True, **PARAMETER_LISTS)


def run_harmony(name, prepared_directory):
    adata, annotations = load_dataset(name, "harmony", prepared_directory)
    adata.obs["batch"] = annotations["batch"]
    return run_comparison(adata, annotations["cell_type"], use_rep=["X_pca", "X_harmony"], batch_key="batch")


def run_simulation(name, prepared_directory):
    overcorrection, seed = name.split("_")
    adata = simulate_integrations(overcorrection, seed=int(seed))
    return run_comparison(adata, adata.obs.pop("type"), use_rep=list(adata.obsm), batch_key="batch")


def get_cached_result(path, compute):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


def score_ranking(entry, stability_weight):
    """Return the ranked combinations, each with the F1 of the candidate that would be picked if it won."""
    weights = pd.Series({"explained_variance": 1, "stability": stability_weight}, dtype=float)
    ranking = rank_candidates(entry, weights, "balanced", "footrule").entry
    picks = ranking["candidates"].drop_duplicates("method")
    methods = picks["method"].astype(object)
    return ranking["methods"].loc[methods].assign(f1=entry["f1"][picks.index].to_numpy())


def select_by_other_studies(rankings):
    """Return each dataset's ranking under the stability weight with the highest mean F1 in the other studies."""
    f1 = pd.DataFrame(
        {name: {w: table["f1"].iloc[0] for w, table in tables.items()} for name, tables in rankings.items()}
    )
    print("Winner's mean F1 by stability weight:", f1.mean(axis=1).round(4).to_dict())
    studies = f1.columns.map(get_study)
    return {
        name: tables[f1.loc[:, studies != get_study(name)].mean(axis=1).idxmax()] for name, tables in rankings.items()
    }


def summarize_parameters(rankings):
    rows = [
        {
            "winner": table["f1"].iloc[0],
            "scanpy": table["f1"][SCANPY_DEFAULTS],
            "average": table["f1"].mean(),
            "best": table["f1"].max(),
            "as_good": table["f1"][table["as_good"]].mean(),
            "n_as_good": table["as_good"].sum(),
        }
        for table in rankings.values()
    ]
    scores = pd.DataFrame(rows)
    means = scores.mean()
    closed_fraction = (means["winner"] - means["average"]) / (means["best"] - means["average"])
    standard_error = (scores["winner"] - scores["scanpy"]).sem()
    return f"{means.round(4).to_dict()}, closed {closed_fraction:.0%}, SE of winner - scanpy {standard_error:.4f}"


def summarize_harmony(rankings):
    differences = pd.Series({name: table["f1"].iloc[0] - table["f1"].iloc[1] for name, table in rankings.items()})
    decisive = differences[differences.abs() > MIN_F1_DIFFERENCE]
    winners = {name: f"{rankings[name]['use_rep'].iloc[0]} {value:+.2f}" for name, value in decisive.items()}
    return f"the better one wins in {(decisive > 0).sum()} of {len(decisive)}: {winners}"


def summarize_simulations(rankings):
    losses = {name: table["use_rep"].iloc[0] for name, table in rankings.items()}
    losses = {name: winner for name, winner in losses.items() if winner != "X_corrected"}
    return f"the corrected one wins in {len(rankings) - len(losses)} of {len(rankings)}; other winners: {losses}"


def measure_cost(name, prepared_directory):
    """Print the CPU seconds of a default call and of nine combinations, both with default folds."""
    adata = load_dataset(name, "logged", prepared_directory)[0]
    seconds = []
    for options in ({"n_folds": 1}, {"n_folds": 1, "n_pcs": [5, 50], "n_neighbors": 40}, {}, PARAMETER_LISTS):
        start_time = time.process_time()
        scloo.tl.loo_validate(adata.copy(), n_jobs=1, progress=False, **options)
        seconds.append(time.process_time() - start_time)
    default_seconds, comparison_seconds = seconds[2:]  # the first two calls compile the kernels
    print(
        f"{name}: {default_seconds:.1f} s and {comparison_seconds:.1f} s, {comparison_seconds / default_seconds:.1f}x"
    )


CASES = {
    "parameters": (run_parameters, summarize_parameters),
    "harmony": (run_harmony, summarize_harmony),
    "simulated": (run_simulation, summarize_simulations),
}


def list_names(case, first_seed):
    if case == "simulated":
        seeds = range(first_seed, first_seed + N_SIMULATIONS)
        return [f"{OVERCORRECTIONS[seed % len(OVERCORRECTIONS)]}_{seed}" for seed in seeds]
    return [path.stem for path in list_datasets("harmony" if case == "harmony" else "logged")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=[*CASES, "cost"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--cache", type=Path, default=Path("embeddings_cache"))
    parser.add_argument("--prepared", type=Path)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    names = arguments.names or list_names(arguments.case, arguments.first_seed)
    if arguments.case == "cost":
        for name in names:
            measure_cost(name, arguments.prepared)
        return
    run_case, summarize = CASES[arguments.case]
    entries = {
        name: get_cached_result(
            arguments.cache / arguments.case / f"{name}.pkl", partial(run_case, name, arguments.prepared)
        )
        for name in names
    }
    default_weight = constants.COMPARISON_WEIGHTS["stability"] / constants.COMPARISON_WEIGHTS["explained_variance"]
    print(
        "Default weights:", summarize({name: score_ranking(entry, default_weight) for name, entry in entries.items()})
    )
    if arguments.case != "simulated":
        rankings = {name: {w: score_ranking(entry, w) for w in STABILITY_WEIGHTS} for name, entry in entries.items()}
        print("Leave-study-out:", summarize(select_by_other_studies(rankings)))


if __name__ == "__main__":
    main()
