import re

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import scloo
from scloo._separation.batches import BatchContingency, compute_association_pvalue
from support import simulate
from support.blobs import compute_ari
from support.runs import assert_deep_equal, make_gaussians

QUICK_OPTIONS = {"n_folds": 3, "n_jobs": 1, "progress": False}


def validate_and_rank(adata, **options):
    scloo.tl.loo_validate(adata, "tree", n_reseeds=0, **QUICK_OPTIONS | options)
    scloo.tl.rank_methods(adata, report=False)
    return adata


def get_report_line(report, title):
    return next(text for text in report.splitlines() if text.startswith(title))


@pytest.fixture(scope="module")
def shifted():
    """Three cell types, each split in two by a batch effect."""
    adata = simulate.simulate_cell_types([140, 120, 100], batch_effect=0.4, n_genes=300)
    adata.obs["manual"] = adata.obs["type"].astype(str) + "/" + adata.obs["batch"].astype(str)
    scloo.tl.check_clusters(adata, "manual", batch_key="batch", report=False, **QUICK_OPTIONS)
    return validate_and_rank(adata, batch_key="batch")


@pytest.mark.parametrize("column", ["manual", "loo_best"])
def test_only_borders_between_batches_are_flagged(shifted, column):
    dominant_batch = shifted.obs.groupby(column, observed=True)["batch"].agg(lambda values: values.mode()[0])
    borders = scloo.get.borders(shifted, column)
    is_between_batches = dominant_batch[borders["a"]].to_numpy() != dominant_batch[borders["b"]].to_numpy()
    assert len(dominant_batch) == 6
    assert set(borders["kind"][is_between_batches]) == {"batch"}
    assert set(borders["kind"][~is_between_batches]) == {"gap"}


def test_batch_border_is_reported_and_not_merged(shifted):
    table = scloo.get.verdicts(shifted, "manual")
    assert set(table["verdict"]) == {"keep"}
    assert set(table["n_batches"]) == set(scloo.get.clusters(shifted)["n_batches"]) == {1}
    assert shifted.obs["manual_checked"].tolist() == shifted.obs["manual"].tolist()
    flagged = scloo.get.borders(shifted, "manual").query("kind == 'batch'")
    assert table.loc[[*flagged["a"], *flagged["b"]], "reason"].str.contains("batch effect").all()
    assert "batch effect" in scloo.get.report(shifted)


def test_split_between_batches_is_flagged(shifted):
    adata = scloo.tl.check_clusters(shifted, "type", batch_key="batch", report=False, copy=True, **QUICK_OPTIONS)
    table = scloo.get.verdicts(adata, "type")
    assert table[["verdict", "n_batches"]].to_numpy().tolist() == [["split", 2]] * 3
    assert table["reason"].str.contains("batch effect").all()


def test_border_to_counterpart_in_other_batch_is_listed():
    types, conditions = np.divmod(np.repeat(np.arange(6), 50), 2)
    points = (
        np.random.default_rng(0).normal(size=(300, 8)) + 8 * np.eye(8)[types] + 30 * np.outer(conditions, np.eye(8)[7])
    )
    adata = anndata.AnnData(obsm={"X_latent": points})
    adata.obs["manual"] = [f"{cell_type}{condition}" for cell_type, condition in zip(types, conditions, strict=True)]
    adata.obs["condition"] = conditions
    scloo.tl.check_clusters(adata, "manual", batch_key="condition", report=False, **QUICK_OPTIONS)
    borders = scloo.get.borders(adata, "manual").query("kind == 'batch'")
    assert {("00", "01"), ("10", "11"), ("20", "21")} <= set(zip(borders["a"], borders["b"], strict=True))


def test_similar_conditions_are_reported_and_not_merged(capsys):
    adata = make_gaussians([120])
    adata.obs["manual"] = ["A", "B"] * 60
    adata.obs["condition"] = ["treated", "control"] * 60
    scloo.tl.check_clusters(adata, "manual", batch_key="condition", **QUICK_OPTIONS)
    assert adata.obs["manual_checked"].tolist() == adata.obs["manual"].tolist()
    assert "A vs B" in get_report_line(capsys.readouterr().out, "Conditions")


@pytest.mark.parametrize("n_batches", [1, 2, 8, 60])
def test_random_batches_do_not_change_results(n_batches):
    def compute_tables(**options):
        adata = make_gaussians([120, 80, 30, 10])
        adata.obs["donor"] = np.random.default_rng(0).integers(n_batches, size=240).astype(str)
        adata.obs["manual"] = adata.obs["truth"].astype(str).mask(np.arange(240) < 50, "half").replace("2", "1")
        scloo.tl.check_clusters(adata, "manual", report=False, **QUICK_OPTIONS | options)
        validate_and_rank(adata, **options)
        verdicts = scloo.get.verdicts(adata, "manual")[["verdict", "stability"]]
        tables = {name: adata.uns["loo"][name] for name in ("measures", "folds", "borders")}
        return tables | {"obs": adata.obs, "verdicts": verdicts}

    assert_deep_equal(compute_tables(batch_key="donor"), compute_tables())


def make_donor_adata():
    """Return seven donors of about 80 cells and one of 4. B cells occur in two donors, and NK cells in six."""
    rows = [("T", donor, 45) for donor in "abcdefg"] + [("T", "tiny", 4), ("B", "a", 40), ("B", "b", 40)]
    rows += [("NK", donor, 25) for donor in "abcdef"]
    types, names, counts = zip(*rows, strict=True)
    adata = make_gaussians([319, 80, 150])
    adata.obs["manual"] = np.repeat(types, counts)
    adata.obs["donor"] = np.repeat(names, counts)
    return adata


@pytest.fixture(scope="module")
def replicated():
    adata = validate_and_rank(make_donor_adata(), batch_key="donor")
    assert compute_ari(adata, "loo_best") == 1
    adata.obs["loo_best"] = adata.obs["loo_best"].cat.rename_categories(["T", "NK", "B"])
    scloo.tl.check_clusters(adata, "manual", batch_key="donor", report=False, **QUICK_OPTIONS)
    return adata


def test_n_batches_counts_batches_containing_cluster(replicated):
    for table in (scloo.get.clusters(replicated), scloo.get.verdicts(replicated, "manual")):
        assert table["n_batches"].to_dict() == {"T": 8, "NK": 6, "B": 2}


def test_n_batches_ignores_single_cells():
    adata = make_donor_adata()
    adata.obs.loc[adata.obs_names[adata.obs["manual"] == "B"][:3], "donor"] = ["c", "d", "e"]
    scloo.tl.check_clusters(adata, "manual", batch_key="donor", report=False, **QUICK_OPTIONS)
    assert scloo.get.verdicts(adata, "manual").loc["B", "n_batches"] == 2


@pytest.mark.parametrize("column", [None, "manual"])
def test_replication_reports_fraction_and_status_per_donor(replicated, column):
    table = scloo.get.replication(replicated, column)
    counts = pd.crosstab(replicated.obs["manual"], replicated.obs["donor"])
    assert table["n_cells"].to_dict() == counts.to_dict()
    np.testing.assert_allclose(table["share"].loc[counts.index, counts.columns], counts / counts.sum())
    assert table["status"].loc["T"].tolist() == ["borne out"] * 8
    assert table["status"].loc["B"].tolist() == ["borne out"] * 2 + ["absent"] * 5 + ["too few"]
    assert table["status"].loc["NK"].tolist() == ["borne out"] * 6 + ["absent", "too few"]
    assert_deep_equal(scloo.get.replication(replicated, column, values="share"), table["share"])


def test_report_lists_donor_specific_clusters_and_ignores_tiny_donor(replicated):
    text = get_report_line(scloo.get.report(replicated), "Donors")
    assert re.findall(r"\b(T|B|NK)\b[a-z ]* in (\d of \d) donors", text) == [("B", "2 of 7"), ("NK", "6 of 7")]


def test_donor_without_separation_has_blurred_status():
    adata = make_gaussians([200, 200])
    adata.obs["donor"] = list("abcd") * 100
    is_blurred = (adata.obs["donor"] == "d").to_numpy()
    adata.X[is_blurred] = make_gaussians([100], seed=1).X
    scloo.tl.check_clusters(adata, "truth", batch_key="donor", report=False, **QUICK_OPTIONS)
    status = scloo.get.replication(adata, "truth", values="status")
    assert status.to_numpy().tolist() == [["borne out"] * 3 + ["blurred"]] * 2


def test_batch_key_defaults_to_groupby(replicated):
    adata = validate_and_rank(make_donor_adata(), groupby="donor")
    assert scloo.get.clusters(adata)["n_batches"].tolist() == [8, 6, 2]
    assert "in 2 of 7 donors" in scloo.get.report(adata)
    adata.obs["lane"] = np.arange(adata.n_obs) % 3
    scloo.tl.check_clusters(adata, "manual", groupby="donor", report=False, **QUICK_OPTIONS)
    assert_deep_equal(scloo.get.replication(adata, "manual"), scloo.get.replication(replicated, "manual"))
    scloo.tl.check_clusters(adata, "manual", groupby="donor", batch_key="lane", report=False, **QUICK_OPTIONS)
    assert set(scloo.get.verdicts(adata, "manual")["n_batches"]) == {3}


def test_batch_statistics_require_batch_key():
    adata = validate_and_rank(make_gaussians([30, 30]))
    assert "n_batches" not in scloo.get.clusters(adata)
    with pytest.raises(ValueError, match="batch_key"):
        scloo.get.replication(adata)
    with pytest.raises(ValueError, match="batch_key"):
        validate_and_rank(adata, batch_key="donor")


def test_replication_round_trip(replicated, tmp_path):
    scloo.tl.prune(replicated, copy=True).write_h5ad(tmp_path / "cells.h5ad")
    loaded = anndata.read_h5ad(tmp_path / "cells.h5ad")
    for column in (None, "manual"):
        assert_deep_equal(scloo.get.replication(loaded, column), scloo.get.replication(replicated, column))
    assert scloo.get.report(loaded) == scloo.get.report(replicated)


def check_donors(sizes, donor_codes):
    adata = make_gaussians(sizes)
    adata.obs["donor"] = np.asarray(donor_codes).astype(str)
    scloo.tl.check_clusters(adata, "truth", batch_key="donor", **QUICK_OPTIONS)
    return scloo.get.replication(adata, "truth", values="status")


@pytest.mark.parametrize("n_donors_with_cluster", [1, 3])
def test_small_donors_are_pooled_as_evidence_of_absence(n_donors_with_cluster, capsys):
    status = check_donors([500, 500, 80], np.r_[np.arange(1000) % 20, np.arange(80) % n_donors_with_cluster])
    assert status.loc["2"].value_counts().to_dict() == {
        "absent": 20 - n_donors_with_cluster,
        "borne out": n_donors_with_cluster,
    }
    assert f"2 is replicated in {n_donors_with_cluster} of 20 donors" in get_report_line(
        capsys.readouterr().out, "Donors"
    )


def test_rare_cluster_spread_over_donors_is_not_absent(capsys):
    status = check_donors([400, 12], np.r_[np.arange(400) % 20, np.arange(12)])
    assert status.loc["1"].value_counts().to_dict() == {"borne out": 12, "too few": 8}
    assert "at least 12 of 20 donors" in get_report_line(capsys.readouterr().out, "Donors")


def test_single_donor_cluster_is_reported_when_other_donors_are_uninformative(capsys):
    check_donors([200, 20], np.r_[np.zeros(194, int), np.arange(6) % 2 + 1, np.zeros(20, int)])
    assert "1 is replicated in 1 of 3 donors" in get_report_line(capsys.readouterr().out, "Donors")


@pytest.mark.parametrize("batch_count", [2, 20, 200, 500, 5000])
def test_random_batches_respect_error_rates(batch_count):
    rng = np.random.default_rng(batch_count)
    batches = BatchContingency(rng.multinomial(rng.integers(10, 200, 100), rng.dirichlet(np.full(batch_count, 2))))
    assert not any(batches.are_groups_confounded([index], [index + 1]) for index in range(0, 100, 2))
    assert (batches.find_absent() & (batches.expected < 5)).any(axis=1).sum() <= 1


@pytest.mark.parametrize(("batch_count", "batch_size"), [(2, 10), (20, 5), (200, 2)])
def test_disjoint_batches_are_confounded(batch_count, batch_size):
    assert BatchContingency(np.tile(np.eye(2, dtype=int), batch_count // 2) * batch_size).are_groups_confounded(
        [0], [1]
    )


def test_association_pvalue_bounds_exact_permutation_pvalue():
    batch_sizes = np.array([6, 5, 4, 3, 1, 1])
    rows = np.array([row for row in np.ndindex(*batch_sizes + 1) if sum(row) == 9])
    probabilities = stats.multivariate_hypergeom.pmf(rows, batch_sizes, 9)
    statistics = (special.xlogy(rows, rows) + special.xlogy(batch_sizes - rows, batch_sizes - rows)).sum(axis=1)
    for index in np.argsort(-statistics)[:60:3]:
        expected = probabilities[statistics >= statistics[index] - 1e-9].sum()
        assert expected <= compute_association_pvalue(np.array([rows[index], batch_sizes - rows[index]])) < 1
