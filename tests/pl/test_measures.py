import numpy as np
import pytest

import scloo

WARD_CANDIDATES = [f"loo_pca_ward_k{size}" for size in (2, 3, 4, 6)]


def get_ward_line(ax):
    return next(line for line in ax.lines if line.get_label() == "pca_ward")


def get_ward_error_bars(ax):
    return np.array(ax.collections[ax.lines.index(get_ward_line(ax))].get_segments())[:, :, 1]


def test_panel_per_measure_without_ranking(adata):
    del adata.uns["loo"]["ranking"]
    table = scloo.get.measures(adata)
    panels = scloo.pl.measures(adata, show=False).axes
    names = [ax.get_title("left") for ax in panels]
    assert names == ["separation", "stability", "AD", "APN", "CN", "SW", "DI", "IGP_mean", "ARI", "BHI", "BSI"]
    for name, ax in zip(names, panels, strict=True):
        np.testing.assert_allclose(get_ward_line(ax).get_xydata(), table.loc[WARD_CANDIDATES, ["n_clusters", name]])
        assert ("lower is better" if name in {"AD", "APN", "CN"} else "higher is better") in ax.get_ylabel()


@pytest.mark.parametrize(("name", "column", "note"), [("APN", "APN_sd", "SD"), ("SW", "SW_se", "standard error")])
def test_error_bars_labeled_and_clipped(adata, name, column, note):
    table = adata.uns["loo"]["measures"]
    table[name] = 0.75
    table[column] = 0.5
    ax = scloo.pl.measures(adata, name, show=False)
    np.testing.assert_allclose(get_ward_error_bars(ax), [[0.25, 1]] * 4)
    assert note in ax.get_title("right")


def test_undefined_measure_shows_message(adata, render_strings):
    adata.uns["loo"]["measures"]["DI"] = np.nan
    assert "not defined for" in render_strings(scloo.pl.measures(adata, "DI", show=False))


@pytest.mark.parametrize(("name", "is_listed"), [("SW", True), ("APN", False)])
def test_compared_labels_in_legend_only_with_value(adata, name, is_listed):
    legend = scloo.pl.measures(adata, name, show=False).get_legend()
    assert ("mine (yours)" in [text.get_text() for text in legend.get_texts()]) == is_listed


def test_external_measures_require_reference(adata):
    del adata.uns["loo"]["measures"]["ARI"]
    with pytest.raises(ValueError, match="with `reference`"):
        scloo.pl.measures(adata, "external", show=False)
