"""Parameter limits, and serialization of user-supplied names."""

import itertools

import anndata
import numpy as np
import pytest

import scloo
from scloo import methods
from support.runs import assert_deep_equal, make_gaussians, run_quick_validation

EXCESSIVE_VALUE = 10**9


@pytest.mark.parametrize(
    "options",
    [
        *(
            {name: EXCESSIVE_VALUE}
            for name in ("n_folds", "n_reseeds", "n_jobs", "cn_neighbors", "sizes", "resolutions")
        ),
        {"sizes": range(2, EXCESSIVE_VALUE)},
        {"resolutions": itertools.count(1)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_validation_parameter_above_limit_raises(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`.*(limit|at most|must be <=)"):
        scloo.tl.loo_validate(make_gaussians([20, 20]), progress=False, **options)


@pytest.mark.parametrize("argument", ["n_resamples", "n_matrix_cells", "n_jobs"])
def test_consensus_parameter_above_limit_raises(argument):
    with pytest.raises(ValueError, match=f"`{argument}`.*must be <="):
        scloo.tl.consensus_cluster(make_gaussians([20, 20]), sizes=2, progress=False, **{argument: EXCESSIVE_VALUE})


@pytest.mark.parametrize(
    ("method", "argument"),
    [
        (methods.KMeans, "n_starts"),
        (methods.Leiden, "n_neighbors"),
        (methods.Leiden, "n_iterations"),
        (methods.NMF, "max_iterations"),
        (methods.PcaReduce, "n_runs"),
        (methods.RaceID, "n_bootstraps"),
        (methods.SOM, "n_epochs"),
        (methods.Consensus, "n_resamples"),
    ],
)
def test_method_parameter_above_limit_raises(method, argument):
    with pytest.raises(ValueError, match=f"`{argument}`.*must be <="):
        method(**{argument: EXCESSIVE_VALUE})


@pytest.mark.parametrize("file_format", ["h5ad", "zarr"])
def test_accepted_names_round_trip(file_format, tmp_path):
    adata = make_gaussians([20, 20])
    names = ["candidate", "method", "pca_ward", "a/b", "_index", ".", ".zattrs", ""]
    for name in names:
        adata.obs[name] = adata.obs["truth"]
    run_quick_validation(adata, "pca_ward", compare=names)
    scloo.tl.rank_methods(adata, report=False)
    assert scloo.get.measures(adata)["method"].nunique() == len(names) + 1
    assert scloo.get.clusters(adata, "a/b")["size"].tolist() == [20, 20]
    adata.obs = adata.obs.drop(columns=names[3:])
    getattr(adata, f"write_{file_format}")(tmp_path / f"cells.{file_format}")
    loaded = getattr(anndata, f"read_{file_format}")(tmp_path / f"cells.{file_format}")
    scloo.tl.rank_methods(loaded, report=False)
    assert_deep_equal(scloo.get.ranking(loaded), scloo.get.ranking(adata))


@pytest.mark.parametrize(
    "options",
    [{"key_added": "_index"}, {"key_added": "a/b"}, {"methods": {"a\0": "ward"}}, {"methods": {"x" * 300: "ward"}}],
)
def test_unserializable_name_raises(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`.* printable"):
        run_quick_validation(make_gaussians([20, 20]), **options)


@pytest.mark.parametrize(
    "make_method",
    [
        lambda integer_type: methods.KMeans(n_starts=integer_type(2)),
        lambda integer_type: methods.Leiden(
            n_neighbors=integer_type(9), reduction=methods.PCA(n_comps=integer_type(5))
        ),
        lambda integer_type: methods.SOM(n_epochs=integer_type(3)),
    ],
)
def test_integer_type_does_not_affect_results(make_method):
    first, second = (
        run_quick_validation(make_gaussians([90]), [make_method(integer_type)], sizes=7)["measures"]
        for integer_type in (int, np.int64)
    )
    assert_deep_equal(first, second)
