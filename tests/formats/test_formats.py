"""Each file here was written by a released version of scloo; all later versions must open, rank and plot it.

Never regenerate a file. When a format is released, run this module to add its file.
"""

import json
from functools import partial
from pathlib import Path

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pytest

import scloo
from scloo._store.migration import FORMAT_VERSION
from support.blobs import compute_ari
from support.runs import assert_deep_equal, make_gaussians, run_quick_validation

DIRECTORY = Path(__file__).parent
# Each older format must have a file. The current one gets its file when it is released.
STORED_FORMATS = range(1, FORMAT_VERSION + (DIRECTORY / f"format_{FORMAT_VERSION}.h5ad").exists())
# The expected error for each plot whose data format 1 lacks.
FORMAT_1_PLOT_ERRORS = {
    "independent": "Run scloo.tl.validate_independent",
    "replication": "again with `batch_key`",
    "tree": "Run scloo.tl.loo_validate again",
    "verdicts": "scloo.tl.check_clusters",
}


@pytest.fixture(params=STORED_FORMATS, ids="format {}".format)
def adata(request):
    return anndata.read_h5ad(DIRECTORY / f"format_{request.param}.h5ad")


def test_stored_result_opens(adata):
    assert scloo.get.report(adata).startswith(f"Pick:      {adata.uns['loo']['best']} (3 clusters)")
    assert len(scloo.get.measures(adata)) == 9
    assert scloo.get.clusters(adata)["size"].tolist() == [15] * 3
    assert scloo.get.cell_stability(adata).min() == 1
    exec(scloo.get.scanpy_calls(adata, "leiden_r1"), {"adata": adata})
    assert list(adata.obs["leiden"]) == list(adata.obs["loo_leiden_r1"])


def test_reranking_reproduces_stored_ranking(adata, tmp_path):
    before = scloo.get.ranking(adata, "by_size")
    scloo.tl.rank_methods(adata)
    assert_deep_equal(scloo.get.ranking(adata, "by_size")[["rank", "candidate"]], before[["rank", "candidate"]])
    assert compute_ari(adata, "loo_best") == 1
    assert adata.uns["loo"]["supported"]
    # Under pandas 2, AnnData needs this setting to write the nullable strings that pandas 3 stored.
    with anndata.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(tmp_path / "again.h5ad")
    reloaded = anndata.read_h5ad(tmp_path / "again.h5ad")
    scloo.tl.rank_methods(reloaded)
    assert scloo.get.report(reloaded) == scloo.get.report(adata)
    assert_deep_equal(scloo.get.clusters(reloaded), scloo.get.clusters(adata))


@pytest.mark.parametrize("is_ranked_again", [False, True], ids=["as stored", "ranked again"])
@pytest.mark.parametrize("name", scloo.pl.__all__)
def test_stored_result_plots(adata, name, is_ranked_again):
    plt.switch_backend("agg")
    plt.close("all")
    errors = FORMAT_1_PLOT_ERRORS if adata.uns["loo"]["format"] == 1 else {}
    if is_ranked_again:
        scloo.tl.rank_methods(adata, report=False)
    plot = partial(getattr(scloo.pl, name), adata, *["truth"] * (name == "verdicts"), show=False)
    if name in errors:
        with pytest.raises(ValueError, match=errors[name]):
            plot()
        assert not plt.get_fignums()
    else:
        plot()
        assert any(ax.has_data() for ax in plt.gcf().axes)
    plt.close("all")


@pytest.mark.parametrize("adata", STORED_FORMATS[1:], ids="format {}".format, indirect=True)
def test_borders_replication_and_verdicts_open(adata):
    for name in (None, "truth"):
        assert set(scloo.get.borders(adata, name)["kind"]) == {"gap"}
        assert scloo.get.replication(adata, name, values="n_cells").sum().to_dict() == {"x": 23, "y": 22}
    assert scloo.get.clusters(adata)["n_batches"].tolist() == [2] * 3
    verdicts = scloo.get.verdicts(adata, "truth")[["size", "verdict", "n_batches"]]
    assert verdicts.to_numpy().tolist() == [[15, "keep", 2]] * 3
    assert compute_ari(adata, "truth_checked") == compute_ari(adata, "independent") == 1
    assert "donor" in scloo.get.methods_text(adata)


def test_reading_does_not_modify_stored_entry(adata):
    expected = adata.copy()
    scloo.get.methods_text(adata)
    assert_deep_equal(adata.uns, expected.uns)


@pytest.mark.parametrize("is_ranked_again", [False, True])
def test_migration_keeps_citations_of_builtin_methods(adata, is_ranked_again):
    if is_ranked_again:
        scloo.tl.rank_methods(adata, report=False)
        assert adata.uns["loo"]["format"] == FORMAT_VERSION
    text = scloo.get.methods_text(adata)
    for expected in ("leiden (Traag et al. 2019;", "pca_kmeans (Hartigan and Wong 1979;", "pca_ward (Ward 1963;"):
        assert expected in text


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, ""),
        ({"n_comps": None, "algorithm": "lloyd", "init": "k-means++", "n_init": 1}, ""),
        ({"n_comps": None, "metric": "euclidean", "linkage": "average"}, ""),
        (
            {"n_comps": None, "ignore_embedding": False, "n_dims": 2, "perplexity": 30, "eps": 1},
            "van der Maaten and Hinton 2008",
        ),
    ],
    ids=["function", "estimator", "average linkage", "estimator on t-SNE"],
)
def test_migration_ignores_method_names(adata, parameters, expected):
    adata.uns["loo"]["measures"]["params"] = json.dumps(parameters)
    assert set(scloo.get.measures(adata)["citations"]) == {expected}
    assert "Hartigan" not in scloo.get.methods_text(adata)


@pytest.mark.parametrize("adata", [1], indirect=True)
def test_format_1_result_saved_as_format_2_opens(adata):
    """scloo 0.2 raised `format` to 2 on ranking such a result again, without adding borders or versions."""
    entry = adata.uns["loo"]
    entry["measures"] = entry["measures"].assign(support=1.0, supported=True)
    entry["format"] = 2
    assert "discrete populations" not in scloo.get.report(adata)
    assert "Benjamini" not in scloo.get.methods_text(adata)
    with pytest.raises(ValueError, match="No borders are stored"):
        scloo.get.borders(adata)


if __name__ == "__main__":
    new_adata = make_gaussians([15] * 3, n_genes=6)
    new_adata.obs["donor"] = np.tile(list("abc"), 15)
    new_adata.obsm["X_umap"] = new_adata.X[:, :2].copy()
    new_adata.obs["plate"] = np.resize(["x", "y"], 45)
    run_quick_validation(new_adata, reference="truth", compare="truth", groupby="donor", batch_key="plate")
    scloo.tl.rank_methods(new_adata)
    scloo.tl.check_clusters(new_adata, "truth", batch_key="plate", n_folds=4, progress=False)
    scloo.tl.validate_independent(make_gaussians([15] * 3, n_genes=6, seed=1), new_adata, "truth")
    scloo.tl.consensus_cluster(new_adata, sizes=[2, 3, 4], n_resamples=10)
    new_adata.write_h5ad(DIRECTORY / f"format_{FORMAT_VERSION}.h5ad")
