"""False-gap rates and cell type recovery on simulations and controls with known ground truth."""

import argparse
import warnings

import anndata
import labelled
import numpy as np
import scanpy as sc
import simulate
from labelled import print_rate, scoring

import scloo

SHAPES = ("line", "curve", "branch", "cycle")
QUICK_OPTIONS = {"n_folds": 1, "n_reseeds": 0, "n_jobs": 1, "progress": False}


def make_embedding_adata(points):
    return anndata.AnnData(shape=(len(points), 0), obsm={"X_latent": points.astype(np.float32)})


def make_gaussian(rng):
    points = rng.normal(size=(rng.integers(100, 1500), rng.choice([4, 10, 50])))
    points[:, 0] *= rng.choice([1, 3, 8])
    return make_embedding_adata(points)


def make_depth_gradient(rng):
    counts = simulate.simulate_counts(
        [rng.integers(200, 1200)], 600, rng.integers(2**31), depth_spread=rng.uniform(0.4, 1)
    )
    return simulate.log_normalize(counts)


def subsample_cells(adata, rng, max_cells):
    return adata[rng.permutation(adata.n_obs)[:max_cells]].copy()


def make_shuffled_genes(rng):
    adata = labelled.preprocess_counts(
        subsample_cells(labelled.read_dataset(rng.choice(labelled.list_dataset_names())), rng, 800)
    )
    return anndata.AnnData(rng.permuted(adata[:, adata.var.get("highly_variable", slice(None))].X.toarray(), axis=0))


def sample_ercc_control(rng):
    return labelled.preprocess_counts(
        subsample_cells(labelled.read_dataset("null_svensson_ercc"), rng, rng.integers(300, 2001))
    )


def sample_rna_mixture(rng):
    adata = labelled.read_dataset("cellbench_rnamix")
    return labelled.preprocess_counts(
        adata[adata.obs["cell_type"] == rng.choice(adata.obs["cell_type"].unique())].copy()
    )


def validate_and_rank(adata):
    scloo.tl.loo_validate(adata, progress=False)
    scloo.tl.rank_methods(adata, report=False)
    return adata


def make_two_depths(rng):
    n_cells = rng.integers(300, 800)
    counts = simulate.simulate_counts([n_cells], 1000, rng.integers(2**31), depth=3000)
    fractions = np.where(np.arange(n_cells) % 2, 1, rng.uniform(0.1, 0.3))[:, None]
    counts.X = rng.binomial(counts.X.toarray().astype(int), fractions).astype(np.float32)
    return simulate.log_normalize(counts)


def make_bent_trajectory(rng):
    radius = rng.uniform(4, 12)
    half_bend = np.pi * radius / 2
    position = rng.uniform(-1, 1, rng.integers(400, 1500)) * (rng.uniform(20, 60) + half_bend)
    angle = np.clip(position, -half_bend, half_bend) / radius
    points = rng.normal(size=(len(position), rng.choice([4, 10, 30])))
    points[:, 0] += radius * np.cos(angle) - np.maximum(np.abs(position) - half_bend, 0)
    points[:, 1] += radius * np.sin(angle)
    return make_embedding_adata(points)


def run_no_structure():
    """Print how often the tree's level and Leiden at 1 are supported by a gap, on data without clusters."""
    for make_dataset in (
        make_bent_trajectory,
        make_shuffled_genes,
        make_two_depths,
        make_gaussian,
        make_depth_gradient,
        sample_ercc_control,
        sample_rna_mixture,
    ):
        is_supported = {"tree_r1": [], "leiden_r1": []}
        for rng in map(np.random.default_rng, range(20)):
            adata = make_dataset(rng)
            scloo.tl.loo_validate(adata, ["tree", "leiden"], resolutions=1, **QUICK_OPTIONS)
            for candidate, outcomes in is_supported.items():
                scloo.tl.rank_methods(adata, pick=candidate, report=False)
                outcomes.append(adata.uns["loo"]["supported"])
        for candidate, outcomes in is_supported.items():
            print_rate(f"{make_dataset.__name__}, {candidate}: supported", outcomes)


def run_trajectories():
    runs = [(shape, seed) for shape in SHAPES for seed in range(15)]
    cells = (
        labelled.simulate.simulate_trajectory(s, 600 + 60 * n, strength=(0.7, 1, 1.5)[n % 3], seed=n) for s, n in runs
    )
    print_rate("trajectories: supported", [validate_and_rank(adata).uns["loo"]["supported"] for adata in cells])


def make_rare_population(n_rare, n_common, deviations, rng):
    points = rng.normal(size=(n_rare + n_common, rng.choice([10, 30, 50])))
    points[:n_rare, 0] += deviations
    adata = make_embedding_adata(points)
    adata.obs["type"] = np.repeat(["few", "many"], [n_rare, n_common])
    return adata


def run_rare():
    outcomes = []
    for rng in map(np.random.default_rng, range(50)):
        adata = make_rare_population(15, 2000, 7, rng)
        scloo.tl.check_clusters(adata, "type", n_folds=1, progress=False, report=False)
        outcomes.append(scloo.get.borders(adata, "type")["kind"].item() == "gap")
    print_rate("15 cells 7 deviations from 2,000: a gap", outcomes)


def run_plain():
    cases = {
        "200 types in 10 families": labelled.simulate.simulate_atlas(),
        "20 cells among 20,000": labelled.simulate.simulate_cell_types([12_000, 6000, 1980, 20]),
        **{f"one type of {n:,} cells": labelled.simulate.simulate_cell_types([n]) for n in (50, 500, 5000, 20_000)},
    }
    for shape in ((3000, 8), (20_000, 20), (60_000, 50)):
        rng = np.random.default_rng(0)
        noise = rng.normal(size=shape)
        scales = {"round": 1, "falling variances": np.arange(1, shape[1] + 1) ** -0.5}
        for name, scale in (scales | {"heavy tails": rng.lognormal(0, 0.35, (shape[0], 1))}).items():
            cases[f"a Gaussian of shape {shape}, {name}"] = adata = make_embedding_adata(noise * scale)
            adata.obs["type"] = "one"
    for name, adata in cases.items():
        types = adata.obs.pop("type")
        labels = validate_and_rank(adata).obs["loo_best"]
        print(
            f"{name}: {scoring.score_clusters(types, labels)['found']} found, in {labels.nunique()} clusters",
            flush=True,
        )


def run_batches():
    flags = {True: [], False: []}
    for seed in range(10):
        adata = labelled.simulate.simulate_cell_types([400, 300, 200], batch_effect=0.5, seed=seed)
        adata.obs["both"] = adata.obs["type"].astype(str) + adata.obs["batch"].astype(str)
        scloo.tl.check_clusters(adata, "both", batch_key="batch", n_folds=1, progress=False, report=False)
        for border in scloo.get.borders(adata, "both", n_markers=0).itertuples():
            flags[border.a[1] != border.b[1]].append(border.kind == "batch")
    print_rate("simulated borders between batches: flagged", flags[True])
    print_rate("simulated borders between types in one batch: flagged", flags[False])
    adata, annotations = labelled.load_preprocessed_dataset("kang_pbmc")
    adata.obs = annotations
    scloo.tl.check_clusters(adata, "cell_type", batch_key="donor", n_folds=1, progress=False, report=False)
    print_rate(
        "kang_pbmc by donor, borders of types: flagged", scloo.get.borders(adata, "cell_type")["kind"] == "batch"
    )


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("run_"): part
        for part in (run_no_structure, run_trajectories, run_rare, run_plain, run_batches)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    warnings.simplefilter("ignore")
    sc.settings.verbosity = 0
    for name in parser.parse_args().parts:
        parts[name]()
