import numpy as np
import pandas as pd
import pytest

import scloo
from scloo._store.palettes import match_clusters
from support.runs import make_gaussians

OPTIONS = {"n_folds": 2, "n_reseeds": 0, "n_jobs": 1, "progress": False}


def get_cell_colors(adata, column):
    return np.asarray(adata.uns[f"{column}_colors"])[adata.obs[column].cat.codes]


@pytest.fixture
def adata():
    adata = make_gaussians([40, 30, 25, 20])
    scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 4, 7], **OPTIONS)
    scloo.tl.rank_methods(adata, report=False)
    return adata


def test_largest_part_inherits_color_and_new_colors_are_reused():
    clusterings = [[0, 0, 0, 1, 1, -1], [2, 2, 0, 1, 1, -1], [1, 1, 2, 0, 0, 0]]
    indices = match_clusters(pd.Categorical.from_codes(codes, range(max(codes) + 1)) for codes in clusterings)
    assert [list(row) for row in indices] == [[0, 1], [2, 1, 0], [1, 0, 2]]


def test_same_cells_keep_their_color_across_sizes(adata):
    colors = {size: get_cell_colors(adata, f"loo_pca_ward_k{size}") for size in (2, 4, 7)}
    assert [len(set(values)) for values in colors.values()] == list(colors)
    assert list(get_cell_colors(adata, "loo_best")) == list(colors[4])
    for coarse, fine in ((2, 4), (4, 7)):
        counts = pd.crosstab(colors[coarse], colors[fine])
        assert all(counts.loc[color, color] == counts.loc[color].max() for color in counts.index)


def test_only_user_colors_survive_another_run(adata):
    adata.uns["loo_pca_ward_k2_colors"] = ["#111111", "#222222"]
    scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 3], **OPTIONS)
    assert list(adata.uns["loo_pca_ward_k2_colors"]) == ["#111111", "#222222"]
    assert {name for name in adata.uns if name.endswith("_colors")} == {f"loo_pca_ward_k{k}_colors" for k in (2, 3)}
    assert not adata.obs.columns.str.endswith("_edited").any()
