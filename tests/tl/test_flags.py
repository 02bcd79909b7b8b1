"""Flags and drivers on simulated counts with known artifacts."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse

import scloo
from scloo._flags.gene_sets import find_cell_cycle_genes, find_mitochondrial_genes
from support.artifacts import ARTIFACTS, INJECTED, add_mitochondrial_genes, inject_artifact, log_normalize

pytestmark = pytest.mark.filterwarnings("ignore:There is no evidence")
OPTIONS = {"n_folds": 2, "n_jobs": 1, "progress": False}
N_GENES = 400
CYCLE_GENES = ["MKI67", "TOP2A", "PCNA", "CDK1", "UBE2C", "BIRC5", "TYMS", "RRM2", "MCM5", "CCNB2", "CENPF", "SMC4"]
GENE_FLAGS = "library_size,mitochondrial,cell_cycle,doublet,few_genes"


def simulate_counts(sizes, seed=0, mix_programs=lambda programs: programs):
    """Return counts, genes and labels of the types "A", "B", ..., each with 30 markers of its own."""
    rng = np.random.default_rng(seed)
    types = np.repeat(np.arange(len(sizes)), sizes)
    programs = np.exp(rng.normal(size=N_GENES) + 2 * (np.arange(N_GENES) // 30 - 1 == np.arange(len(sizes))[:, None]))
    programs = mix_programs(programs / programs.sum(axis=1, keepdims=True))
    counts = rng.poisson(programs[types] * rng.lognormal(np.log(2000), 0.2, (len(types), 1)))
    genes = [*CYCLE_GENES, *(f"g{index}" for index in range(len(CYCLE_GENES), N_GENES))]
    return *add_mitochondrial_genes(counts, genes, rng), np.array(list("ABCDE"), object)[types]


def make_injected(artifact, sizes=(100, 100, 60), n_cells=25, seed=0):
    counts, genes, labels = simulate_counts(sizes, seed)
    parents = ["A", "B"] if artifact == "doublet" else ["A"]
    if artifact == "cell_cycle":
        counts = counts.toarray()
        counts[:n_cells, : len(CYCLE_GENES)] += np.random.default_rng(seed).poisson(20, (n_cells, len(CYCLE_GENES)))
        labels[:n_cells] = INJECTED
    else:
        counts, labels = inject_artifact(counts, labels, artifact, parents, n_cells, np.random.default_rng(seed))
    return log_normalize(counts, genes, labels)


def check_labels(adata, **options):
    scloo.tl.check_clusters(adata, "label", **OPTIONS, **options)
    return scloo.get.verdicts(adata, "label")


def get_flagged(table):
    return table.loc[table["flags"] != "", "flags"].to_dict()


def rank_labels(adata, **options):
    """Validate, and adopt `obs["label"]` as the pick."""
    scloo.tl.loo_validate(adata, "pca_ward", sizes=[2], compare="label", n_reseeds=0, **OPTIONS, **options)
    scloo.tl.rank_methods(adata, pick="label", report=False)
    return adata


@pytest.mark.parametrize("artifact", [*ARTIFACTS, "cell_cycle"])
def test_only_injected_group_is_flagged(artifact, capsys):
    adata = make_injected(artifact)
    table = check_labels(adata)
    assert get_flagged(table) == {INJECTED: artifact}
    assert artifact in table.loc[INJECTED, "reason"]
    assert f"Flags:     may not be a cell type: {INJECTED} (" in capsys.readouterr().out
    assert adata.obs["label_checked"].notna().all()
    drivers = {(row.a, row.b): row.driver for row in scloo.get.borders(adata, "label").itertuples()}
    assert drivers["A", INJECTED] == artifact
    assert {driver for pair, driver in drivers.items() if INJECTED not in pair} <= {""}


def test_real_types_with_few_counts_or_many_mitochondrial_counts_are_not_flagged():
    counts, genes, labels = simulate_counts([80, 80, 80])
    counts = counts.toarray()
    counts[labels == "B"] = np.random.default_rng(0).binomial(counts[labels == "B"], 0.2)
    counts[labels == "C", -13:] *= 5
    assert get_flagged(check_labels(log_normalize(counts, genes, labels))) == {}


def test_intermediate_state_at_equal_depth_is_not_doublet():
    counts, genes, labels = simulate_counts([80] * 3, mix_programs=lambda rows: np.r_[rows[:2], [rows[:2].mean(0)]])
    assert get_flagged(check_labels(log_normalize(counts, genes, labels))) == {}


@pytest.mark.parametrize("artifact", ["library_size", "cell_cycle", "few_genes"])
def test_technical_gap_does_not_support_result(artifact):
    adata = make_injected(artifact, sizes=[240], n_cells=100)
    adata.obsm["X_latent"] = np.random.default_rng(0).normal(size=(240, 5)) + 10 * adata.obs[["label"]].eq("A").values
    with pytest.warns(UserWarning, match="no evidence"):
        rank_labels(adata, use_rep="X_latent")
    assert scloo.get.borders(adata)[["kind", "driver"]].to_numpy().tolist() == [["gap", artifact]]
    assert not adata.uns["loo"]["supported"]
    assert "discrete populations" not in scloo.get.report(adata)


@pytest.mark.parametrize("n_cells", [12, 50])
def test_doublets_name_parents_and_do_not_join_them(n_cells):
    adata = rank_labels(make_injected("doublet", sizes=[150, 150], n_cells=n_cells))
    assert adata.uns["loo"]["supported"]
    adata.obs["loo_best"] = adata.obs["loo_best"].cat.rename_categories({"A": "T"})
    assert scloo.get.clusters(adata).loc[INJECTED, "parents"] == "T + B"
    report = scloo.get.report(adata)
    assert "[T] [B]" in report
    assert "doublets of T and B" in report


def test_figures_show_flags():
    adata = rank_labels(make_injected("doublet"))
    check_labels(adata)
    for plot in (
        scloo.pl.summary(adata, show=False),
        scloo.pl.cluster_stability(adata, show=False),
        scloo.pl.verdicts(adata, "label", show=False),
    ):
        assert "doublets of A and B" in " ".join(text.get_text().replace("\n", " ") for text in plot.texts)


def test_scaled_values_use_raw():
    adata = make_injected("mitochondrial")
    expected = check_labels(adata.copy())
    adata.raw = adata
    adata = adata[:, 20:200].copy()
    adata.X = sc.pp.scale(adata.X.toarray())
    pd.testing.assert_frame_equal(check_labels(adata)[["flags", "markers"]], expected[["flags", "markers"]])
    assert all(gene.startswith("MT-") for gene in expected.loc[INJECTED, "markers"].split(", "))
    assert all(60 <= int(gene[1:]) < 90 for gene in expected.loc["B", "markers"].split(", "))


@pytest.mark.parametrize(("target_sum", "base"), [(1e4, 2), (1e6, 10)])
def test_flags_do_not_depend_on_normalization(target_sum, base):
    adata = make_injected("doublet")
    linear = np.expm1(adata.X.toarray())
    adata.X = np.log1p(target_sum * linear / linear.sum(axis=1, keepdims=True)) / np.log(base)
    assert get_flagged(check_labels(adata)) == {INJECTED: "doublet"}


@pytest.mark.parametrize(("artifact", "column"), [("mitochondrial", "percent.mt"), ("cell_cycle", "G2M.Score")])
def test_unknown_gene_names_need_symbols_or_qc_column(artifact, column, capsys):
    adata = make_injected(artifact)
    symbols = adata.var_names.str.capitalize()
    linear = np.expm1(adata.X.toarray())
    genes = slice(-13, None) if artifact == "mitochondrial" else slice(len(CYCLE_GENES))
    adata.var_names = [f"id{index}" for index in range(adata.n_vars)]
    assert check_labels(adata).loc["A", "not_assessed"] == "mitochondrial,cell_cycle,single_batch"
    assert "not assessed: mitochondrial fraction and cell cycle" in capsys.readouterr().out
    adata.obs[column] = 100 * linear[:, genes].sum(axis=1) / linear.sum(axis=1)
    assert get_flagged(check_labels(adata)) == {INJECTED: artifact}
    del adata.obs[column]
    adata.var["feature_name"] = symbols
    assert get_flagged(check_labels(adata)) == {INJECTED: artifact}


def test_qc_column_is_used_after_mitochondrial_genes_were_removed():
    adata = make_injected("mitochondrial")[:, :-13].copy()
    adata.obs["pct_counts_mt"] = np.where(adata.obs["label"] == INJECTED, 50, 4)
    assert get_flagged(check_labels(adata)) == {INJECTED: "mitochondrial"}


def test_single_batch_needs_other_batches_large_enough():
    counts, genes, labels = simulate_counts([100, 100, 40])
    adata = log_normalize(counts, genes, labels)
    adata.obs["donor"] = np.where(labels == "C", "x", np.resize(["x", "y"], len(labels)))
    assert get_flagged(check_labels(adata, batch_key="donor")) == {"C": "single_batch"}
    adata.obs["donor"] = np.where(np.arange(len(labels)) < 3, "y", "x")
    assert check_labels(adata, batch_key="donor").loc["C", ["flags", "not_assessed"]].tolist() == ["", "single_batch"]


def test_flags_survive_file_without_genes(tmp_path):
    adata = rank_labels(make_injected("doublet"))
    ad.AnnData(obs=adata.obs, obsm=adata.obsm, uns=adata.uns).write_h5ad(tmp_path / "result.h5ad")
    loaded = ad.read_h5ad(tmp_path / "result.h5ad")
    scloo.tl.rank_methods(loaded, pick="label", report=False)
    assert scloo.get.report(loaded) == scloo.get.report(adata)
    assert get_flagged(scloo.get.clusters(loaded)) == {INJECTED: "doublet"}
    assert scloo.get.clusters(loaded)["markers"].isna().all()


def test_unassessed_clusters_do_not_read_as_clean(capsys):
    adata = make_injected("few_genes", n_cells=4)
    table = check_labels(adata)
    assert table["flags"].isna().tolist() == [False, False, False, True]
    assert f"{INJECTED} (too few cells)" in capsys.readouterr().out
    sc.pp.pca(adata, 10)
    adata.X = sparse.csr_matrix(adata.shape)
    table = check_labels(adata, use_rep="X_pca")
    assert table["flags"].isna().all()
    assert set(table["not_assessed"]) == {f"{GENE_FLAGS},single_batch"}
    assert scloo.get.borders(adata, "label")["driver"].isna().all()
    assert "not assessed" in capsys.readouterr().out


def test_gene_names_of_human_and_mouse():
    mitochondrial = ["MT-CO1", "mt-Nd4l", "MT.CYB", "mt-Tp", "GRCh38_MT-ND1", "ENSG00000198804.2"]
    cell_cycle = ["MKI67", "Top2a", "Hist1h2ap", "H4C3"]
    names = pd.Index([*mitochondrial, *cell_cycle, "MT2A", "MTOR", "Mt1", "MTND1P23", "MCM8"])
    assert list(names[find_mitochondrial_genes(names)]) == mitochondrial
    assert list(names[find_cell_cycle_genes(names)]) == cell_cycle
