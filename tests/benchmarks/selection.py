"""Published cell types that the default pick finds, beside Leiden, scstability and the paper's ranking scheme."""

import argparse
import warnings

import anndata
import labelled
import numpy as np
import pandas as pd
from labelled import scoring
from sklearn.metrics import adjusted_rand_score

import scloo
from scloo._utils.constants import RANKING_WEIGHTS
from scloo._workflows.parameter_grid import DEFAULT_RESOLUTIONS

BASELINE = "Leiden at 1"
# Alternatives to the default weights, among which other studies choose. The other measures weigh 1.
WEIGHTS = [
    {"stability": stability, "APN": apn, "CN": 2}
    for stability, apn in [(6, 4), (0, 4), (3, 4), (12, 4), (6, 2), (6, 8)]
]
EXTRAS = ("leiden", "paper", "scstability", "agreement")


def validate_and_rank(adata, methods=None, **options):
    adata = scloo.tl.loo_validate(adata, methods, progress=False, copy=True, n_jobs=1, **options)
    scloo.tl.rank_methods(adata, report=False)
    return adata


def rank_again(result, **options):
    """Return the labels that `rank_methods` picks with `options`. The copy has no genes, which only the flags read."""
    copy = anndata.AnnData(obs=result.obs.copy(), obsm=dict(result.obsm), uns=dict(result.uns))
    scloo.tl.rank_methods(copy, report=False, **options)
    return copy.obs["loo_best"]


def run_scstability(adata):
    import scstability

    sweep = scstability.stability_sweep(adata.copy(), list(DEFAULT_RESOLUTIONS), random_state=0, progress=False)
    return labelled.run_leiden(adata, sweep.recommend())


def compute_answers(adata, result, extras):
    """Return the labels of each answer, given the `result` of the default call on `adata`."""
    answers = {
        BASELINE: labelled.run_leiden(adata, 1),
        "Leiden at 0.5": labelled.run_leiden(adata, 0.5),
        "scloo": result.obs["loo_best"],
        "the tree alone": result.obs["loo_tree_r1"],
    }
    answers |= {
        f"weights {weights}": rank_again(result, scheme="balanced", measures=list(RANKING_WEIGHTS), weights=weights)
        for weights in WEIGHTS
    }
    if "paper" in extras:
        answers["the paper's scheme"] = rank_again(result, scheme="importance")
    if "leiden" in extras:
        answers["scloo, Leiden only"] = validate_and_rank(adata, "leiden", n_folds=2, n_reseeds=0).obs["loo_best"]
    if "scstability" in extras:
        answers["scstability"] = run_scstability(adata)
    return answers


def count_found_at_any_level(types, result):
    """Count the types that some cluster of the pick, the coarser or the finer choice finds."""
    ranking = result.uns["loo"]["ranking"]
    is_found = False
    for column in ["loo_best", *(ranking[level] for level in ("coarser", "finer") if level in ranking)]:
        table = pd.crosstab(np.asarray(types, object), np.asarray(result.obs[column], object)).to_numpy()
        sizes = table.sum(axis=1)
        is_found |= (2 * table / (sizes[:, None] + table.sum(axis=0))).max(axis=1) >= scoring.MIN_RECOVERED_F1
    return int(np.sum(is_found & (sizes >= np.clip(scoring.MAX_RARE_FRACTION * sizes.sum(), 3, 10))))


def compute_agreements(adata, result):
    """Return the ARI of the pick with that of another seed, and with that of values rounded to three decimals."""
    rounded = adata.copy()
    values = rounded.X if isinstance(rounded.X, np.ndarray) else rounded.X.data
    np.round(values, 3, out=values)
    others = {"another seed": validate_and_rank(adata, rng=1), "rounded values": validate_and_rank(rounded)}
    return {name: adjusted_rand_score(result.obs["loo_best"], other.obs["loo_best"]) for name, other in others.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", help="default: all")
    parser.add_argument("--recipe", choices=scoring.RECIPES, default="logged")
    parser.add_argument("--extras", nargs="*", default=[], choices=EXTRAS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = []
    agreements = []
    n_found_at_any_level = 0
    for name in options.datasets or labelled.list_dataset_names(options.recipe):
        adata, annotations = labelled.load_preprocessed_dataset(name, options.recipe)
        types = annotations["cell_type"]
        result = validate_and_rank(adata)
        scores = {
            answer: scoring.score_clusters(types, labels)
            for answer, labels in compute_answers(adata, result, options.extras).items()
        }
        rows += [{"study": scoring.get_study(name), "dataset": name, "answer": key} | scores[key] for key in scores]
        n_found_at_any_level += count_found_at_any_level(types, result)
        if "agreement" in options.extras:
            agreements.append(compute_agreements(adata, result))
        entry = result.uns["loo"]
        summary = ", ".join(
            f"{key} {scores['scloo'][key]:.3g} ({scores[BASELINE][key]:.3g})" for key in ("found", "f1", "ari")
        )
        print(f"{name}: {entry['best']}, {entry['params']['n_folds']} folds, {summary}", flush=True)

    scores = pd.DataFrame(rows)
    baseline = scores[scores["answer"] == BASELINE]
    is_weighted = scores["answer"].str.startswith("weights")
    print(f"{baseline['types'].sum()} types, {baseline['rare'].sum()} rare; gains are over {BASELINE}")
    for answer, answer_rows in scores[~is_weighted].groupby("answer", sort=False):
        print(f"{answer}: {labelled.format_against_baseline(answer_rows, baseline)}")
    if scores["study"].nunique() > 1:
        selected = labelled.select_by_other_studies(scores[is_weighted])
        print(f"scloo, weights chosen by other studies: {labelled.format_against_baseline(selected, baseline)}")
    print(f"found at any of the three levels: {n_found_at_any_level}")
    if agreements:
        print(f"median ARI with the pick of:\n{pd.DataFrame(agreements).median().round(3).to_string()}")


if __name__ == "__main__":
    main()
