"""`pl.scores` and `pl.ranking`."""

import numpy as np
import pandas as pd
import pytest

import scloo

DASH = "\N{EN DASH}"


def read_table(ax):
    """Reconstruct the plotted table from the positions of its text artists."""
    columns = dict(zip(ax.get_xticks().round(6), (label.get_text() for label in ax.get_xticklabels()), strict=True))
    rows = [label.get_text() for label in ax.get_yticklabels()]
    table = pd.DataFrame("", rows, list(columns.values()))
    for text in ax.texts:
        if not text.get_in_layout():
            x, y = text.get_position()
            table.loc[rows[y], columns[round(x, 6)]] = text.get_text()
    return table


def parse_numbers(table):
    return table.replace(DASH, "nan").astype(float)


def test_scores_show_scaled_measures_in_rank_order(adata):
    scloo.tl.rank_methods(adata, measures="all", report=False)
    ax = scloo.pl.scores(adata, show=False)
    table = parse_numbers(read_table(ax))
    scaled = scloo.get.ranking(adata, "scaled")
    assert list(table.index) == [name.removeprefix("loo_") for name in scaled.index]
    assert list(table.columns) == [
        "AD",
        "APN",
        "CN",
        "SW",
        "DI",
        "IGP",
        "ARI",
        "BHI",
        "BSI",
        "clusters",
        "mean",
        "rank",
    ]
    np.testing.assert_allclose(table.iloc[:, :9], scaled, atol=0.0051)
    assert [mesh.get_array().shape[1] for mesh in ax.collections] == [2, 4, 3]
    np.testing.assert_allclose(np.hstack([mesh.get_array().filled(np.nan) for mesh in ax.collections]), scaled)
    assert ax.yaxis_inverted()


def test_scores_mark_best_and_excluded(adata):
    ax = scloo.pl.scores(adata, show=False)
    labels = ax.get_yticklabels()
    table = read_table(ax)
    assert [f"loo_{label.get_text()}" for label in labels if label.get_fontweight() == "bold"] == [
        adata.uns["loo"]["best"]
    ]
    assert [label.get_text() for label in labels if label.get_fontstyle() == "italic"] == ["mine"]
    assert list(table.loc["mine", ["APN", "AD", "rank"]]) == [DASH] * 3
    np.testing.assert_allclose(parse_numbers(table)["mean"], scloo.get.ranking(adata)["score"], atol=0.0051)


def test_scores_note_truncation(adata):
    ax = scloo.pl.scores(adata, n_top=3, show=False)
    assert len(read_table(ax)) == 3
    assert "best 3 of 9" in " ".join(ax.get_xlabel().split())


def test_scores_show_weights_and_frame_the_tree_size(adata):
    ax = scloo.pl.scores(adata, show=False)
    table = parse_numbers(read_table(ax)).drop("mine")
    weights = [float(text.get_text()) for text in ax.texts if text.get_position()[1] == -1]
    assert weights == [1, 4, 2, 1, 1, 1, 6]
    np.testing.assert_allclose(np.average(table.iloc[:, :7], axis=1, weights=weights), table["mean"], atol=0.011)
    (frame,) = ax.patches
    assert (frame.get_y(), frame.get_height()) == (-0.5, 2)
    assert list(table["clusters"] == 3) == [True] * 2 + [False] * 6


@pytest.mark.parametrize("size", [4, 6])
def test_scores_for_size_use_per_size_ranks(adata, size):
    scloo.tl.rank_methods(adata, scheme="importance", report=False)
    by_size = adata.uns["loo"]["ranking"]["by_size"]
    worst_candidate = scloo.get.ranking(adata).query("n_clusters == @size").index[-1]
    by_size.loc[by_size["n_clusters"] == size, "rank"] = 2
    by_size.loc[by_size["candidate"] == worst_candidate, "rank"] = 1
    table = read_table(scloo.pl.scores(adata, size=size, show=False))
    assert f"loo_{table.index[0]}" == worst_candidate
    assert list(table["rank"]) == ["1", "2"]


def test_ranking_shows_ranks_and_frames_best(adata):
    scloo.tl.rank_methods(adata, measures="conventional", report=False)
    ax = scloo.pl.ranking(adata, show=False)
    table = read_table(ax)
    stored = adata.uns["loo"]["ranking"]
    assert parse_numbers(table["overall"][:-1]).to_dict() == stored["methods"]["rank"].to_dict()
    assert list(table.index[:-1]) == list(stored["methods"].index)
    for row in stored["by_size"].itertuples():
        assert table.loc[row.method, str(row.n_clusters)] == str(row.rank)
    assert table.loc["mine", "3"] == DASH
    assert list(parse_numbers(table.iloc[-1, 1:])) == list(stored["sizes"]["rank"].sort_index())
    x, y = ax.patches[0].get_center()
    assert f"loo_{table.index[round(y)]}_k{table.columns[round(x) + 1]}" == adata.uns["loo"]["best"]
