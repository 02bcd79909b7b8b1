"""`get.html_report`, read back with an HTML parser."""

import re
import runpy
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import anndata
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import scloo
from scloo._reporting.page.figures import Partition, build_embedding
from support.blobs import make_cell_types
from support.runs import assert_deep_equal, make_gaussians

ROOT = Path(__file__).parents[2]
QUICK_OPTIONS = {"n_folds": 2, "n_jobs": 1, "progress": False}
MAX_PAGE_BYTES = 5_000_000
MARKUP_NAMES = ["</script><script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "{{ 7*7 }} &amp; γδ T 细胞"]
pytestmark = pytest.mark.filterwarnings("ignore:There is no evidence")


class PageParser(HTMLParser):
    """Build an element tree. Mismatched tags fail an assertion."""

    def __init__(self):
        super().__init__()
        self.builder = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        if tag == "meta":
            self.builder.end(tag)

    def handle_endtag(self, tag):
        assert self.builder.end(tag).tag == tag

    def handle_data(self, text):
        self.builder.data(text)


def parse_page(html):
    parser = PageParser()
    parser.feed(html)
    return parser.builder.close()


def render_page(adata, column=None, **options):
    return parse_page(scloo.get.html_report(adata, column, **options))


def find_section(page, name):
    return page.find(f".//*[@id='{name}']")


def get_text(element):
    return " ".join("".join(element.itertext()).split())


def read_table(page, name):
    header, *rows = ([get_text(cell) for cell in row] for row in find_section(page, name).iter("tr"))
    return pd.DataFrame(rows, columns=header).set_index(header[0])


def count_points(page):
    """Return the number of drawn cells by cluster name, for each panel of the embedding."""
    return [
        {path.findtext("title"): path.get("d").count("M") for path in figure.iter("path")}
        for figure in find_section(page, "embedding").iter("figure")
    ]


@pytest.fixture(scope="module")
def original():
    adata = make_cell_types()
    adata.obs["donor"] = ["x", "y"] * 45
    adata.obsm["X_umap"] = adata.X[:, [0, 10]].copy()
    adata.obs["mine"] = np.repeat(["a", "b", "lump"], [15, 15, 60])
    options = {"batch_key": "donor", **QUICK_OPTIONS}
    scloo.tl.loo_validate(adata, ["pca_ward", "pca_kmeans"], sizes=[2, 3, 6], n_reseeds=0, **options)
    scloo.tl.rank_methods(adata, report=False)
    scloo.tl.check_clusters(adata, "mine", report=False, **options)
    return adata


@pytest.fixture
def adata(original):
    return original.copy()


def test_page_matches_accessors(adata, original):
    page = render_page(adata)
    sentences = [get_text(sentence) for sentence in find_section(page, "summary")]
    assert len(sentences) == 3
    assert "90 cells form 3 clusters" in sentences[0]
    assert "3 discrete populations" in sentences[1]
    assert find_section(page, "findings") is None
    table = read_table(page, "clusters")
    expected = scloo.get.clusters(adata)
    assert table["Markers"].to_dict() == expected["markers"].to_dict()
    assert table["Stability"].astype(float).to_dict() == expected["stability"].round(2).to_dict()
    assert set(table["Cells"]) == {"30 33.3%"}
    assert set(table["Donors"]) == {"2 of 2"}
    levels = [adata.uns["loo"]["ranking"]["coarser"], "loo_best", adata.uns["loo"]["ranking"]["finer"]]
    assert count_points(page) == [adata.obs[level].value_counts().to_dict() for level in levels]
    assert len(find_section(page, "tree").findall(".//g/circle[@class='gap']")) == 2
    assert find_section(page, "methods").findtext("p") == scloo.get.methods_text(adata)
    assert_deep_equal(adata, original)


def test_method_ranks_follow_measure_direction(adata):
    scloo.tl.rank_methods(adata, pick="pca_ward_k6", report=False)
    table = read_table(render_page(adata), "ranking")
    assert list(table.index) == ["pca_ward (selected)", "pca_kmeans"]
    measures = scloo.get.measures(adata).loc[["loo_pca_ward_k6", "loo_pca_kmeans_k6"]]
    for name, sign in {"SW": -1, "CN": 1}.items():
        cells = table.filter(like=name).iloc[:, 0].str.extract(r"(\d) \((.*)\)").astype(float)
        np.testing.assert_allclose(cells[1], measures[name], rtol=0.01)
        assert cells[0].tolist() == (sign * measures[name]).rank().tolist()


def test_comparison_page_names_winner(adata):
    adata.obsm["X_signal"] = adata.X[:, [0, 10, 20]].copy()
    adata.obsm["X_noise"] = np.random.default_rng(0).normal(size=(adata.n_obs, 3))
    options = {"use_rep": ["X_noise", "X_signal"], "sizes": [2, 3], "n_reseeds": 0}
    scloo.tl.loo_validate(adata, "pca_ward", **options, **QUICK_OPTIONS)
    scloo.tl.rank_methods(adata, report=False)
    page = render_page(adata)
    winner, other = scloo.get.ranking(adata, "methods").index
    assert "signal" in winner
    assert f"Winner: {winner}" in get_text(find_section(page, "ranking"))
    table = read_table(page, "ranking")
    assert list(table.index) == [f"{winner} (selected)", other]
    assert table.filter(like="Explained variance").iloc[:, 0].str[0].tolist() == ["1", "2"]


def test_dot_areas_are_expressing_fractions(adata):
    plot = find_section(render_page(adata), "markers").find("figure/svg")
    genes = {re.search(r"\d+", text.get("transform"))[0]: text.text for text in plot.findall("text[@transform]")}
    clusters = {text.get("y"): text.text for text in plot.findall("text[@y]")}
    fractions = (adata.to_df() > 0).groupby(adata.obs["loo_best"], observed=True).mean()
    dots = plot.findall("circle")
    expected = [fractions.loc[clusters[dot.get("cy")], genes[dot.get("cx")]] for dot in dots]
    areas = np.array([float(dot.get("r")) ** 2 for dot in dots])
    assert len(dots) == 3 * 12
    np.testing.assert_allclose(areas / areas.max(), expected, atol=0.02)


def test_check_page_shows_verdicts_and_revised_labels(adata):
    page = render_page(adata, "mine")
    assert "2 should be merged and 1 should be split" in get_text(find_section(page, "summary"))
    assert [item.text for item in find_section(page, "findings").iter("dd")] == ["a with b", "lump into 2 parts"]
    assert read_table(page, "clusters")["Verdict"].str.split(".").str[0].tolist() == ["Merge", "Merge", "Split"]
    assert count_points(page) == [adata.obs[column].value_counts().to_dict() for column in ("mine", "mine_checked")]


def test_names_stay_text():
    adata = make_cell_types()
    column = "<b>cell type"
    adata.obs[column] = adata.obs["truth"].cat.rename_categories(MARKUP_NAMES)
    adata.var["symbol"] = [f"</svg><a href='x'>{index}" for index in range(adata.n_vars)]
    adata.obsm["<i>"] = adata.X[:, :2].copy()
    scloo.tl.check_clusters(adata, column, report=False, **QUICK_OPTIONS)
    page = render_page(adata, column, gene_symbols="symbol", basis="<i>")
    table = read_table(page, "clusters")
    assert list(table.index) == list(count_points(page)[0]) == MARKUP_NAMES
    assert table["Markers"].to_dict() == scloo.get.verdicts(adata, column, gene_symbols="symbol")["markers"].to_dict()
    assert column in page.findtext("head/title")
    assert {title.text for title in find_section(page, "tree").iter("title")} == set(MARKUP_NAMES)
    assert len(list(page.iter("script"))) == 1
    assert not {"img", "a", "i"} & {element.tag for element in page.iter()}


def test_page_references_no_other_file(adata):
    html = scloo.get.html_report(adata)
    assert set(re.findall(r'(?:href|src)="(.)', html)) == {"#"}
    assert not re.search(r"https?:|url\(|@import", html)


def test_path_receives_page_and_failure_keeps_file(adata, tmp_path):
    path = tmp_path / "page.html"
    assert scloo.get.html_report(adata, path=str(path)) is None
    with pytest.raises(ValueError, match="`column`: 'truth' is not a column that"):
        scloo.get.html_report(adata, "truth", path=path)
    assert path.read_bytes().decode() == scloo.get.html_report(adata)


def test_page_follows_names_colors_and_dropped_cells(adata):
    adata.obs["loo_best"] = adata.obs["loo_best"].cat.rename_categories(["T", "B", "NK"])
    adata.uns["loo_best_colors"] = ["red", "lime", "blue"]
    scloo.tl.prune(adata)
    page = render_page(adata[adata.obs["loo_best"] != "NK"].copy())
    assert count_points(page)[1] == {"T": 30, "B": 30}
    assert page.find(".//path[title='B']").get("stroke") == "#00ff00"
    assert len(read_table(page, "clusters")) == 3
    assert "30 were dropped since" in get_text(page)


def test_levels_inherit_colors_of_pick(adata):
    adata.uns["loo_best_colors"] = ["red", "lime", "blue"]
    _, selected, finer = (
        {path.get("stroke"): set(path.get("d").split("M")[1:]) for path in figure.iter("path")}
        for figure in find_section(render_page(adata), "embedding").iter("figure")
    )
    assert len(finer) == 6
    assert all(finer[color] <= points for color, points in selected.items())


def test_tree_order_matches_plot():
    adata = make_gaussians([40, 30, 30, 20])
    adata.X[70:, -1] += 20
    scloo.tl.loo_validate(adata, "tree", n_reseeds=0, **QUICK_OPTIONS)
    scloo.tl.rank_methods(adata, report=False)
    section = find_section(render_page(adata), "tree")
    ax = scloo.pl.tree(adata, ax=Figure().subplots(), show=False)
    assert [title.text for title in section.iter("title")] == [label.get_text() for label in ax.get_yticklabels()]
    assert ax.get_xlabel() in get_text(section)


def test_restricted_run_draws_only_its_cells(adata):
    options = {"restrict_to": ("mine", ["lump"]), "key_added": "sub", "n_reseeds": 0}
    scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 4], **options, **QUICK_OPTIONS)
    scloo.tl.rank_methods(adata, key="sub", report=False)
    assert [sum(counts.values()) for counts in count_points(render_page(adata, key="sub"))] == [60, 60]


@pytest.mark.parametrize("version", [1, 2])
def test_released_formats_render(version):
    page = render_page(anndata.read_h5ad(ROOT / f"tests/formats/format_{version}.h5ad"))
    assert read_table(page, "clusters")["Cells"].tolist() == ["15 33.3%"] * 3
    assert (find_section(page, "tree") is None) == (version == 1)
    assert ("did not test" in get_text(find_section(page, "summary"))) == (version == 1)
    assert not re.search(r"\b(nan|None)\b", get_text(page.find("body")))


def test_one_cluster_without_embedding():
    adata = make_gaussians([60])
    scloo.tl.loo_validate(adata, "tree", n_reseeds=0, **QUICK_OPTIONS)
    scloo.tl.rank_methods(adata, report=False)
    page = render_page(adata)
    assert "no evidence of discrete clusters" in get_text(find_section(page, "summary"))
    assert read_table(page, "clusters")["Cells"].tolist() == ["60 100.0%"]
    assert "not drawn" in get_text(find_section(page, "embedding"))
    assert not list(page.iter("svg"))
    assert not re.search(r"\b(nan|None)\b", get_text(page.find("body")))


def test_embedding_of_run_is_drawn_without_genes():
    source = make_gaussians([30, 30])
    adata = anndata.AnnData(obs=source.obs, obsm={"X_latent": source.X})
    scloo.tl.check_clusters(adata, "truth", use_rep="X_latent", report=False, **QUICK_OPTIONS)
    page = render_page(adata, "truth")
    assert count_points(page) == [{"0": 30, "1": 30}]
    assert "Markers" not in read_table(page, "clusters")
    assert "No marker genes" in get_text(find_section(page, "markers"))


def test_million_cells_are_sampled_with_rare_clusters():
    rng = np.random.default_rng(0)
    coordinates = rng.normal(size=(1_000_000, 2))
    coordinates[-1] = np.nan
    codes = np.r_[np.full(7, 199), rng.integers(199, size=len(coordinates) - 7)]
    partition = Partition("", "", list(map(str, range(200))), codes, ["#000000"] * 200)
    clusters = build_embedding(coordinates, [partition])["panels"][0]["clusters"]
    assert clusters[199]["size"] == 7
    assert 3 * sum(len(cluster["path"]) for cluster in clusters) < MAX_PAGE_BYTES / 4


def test_page_of_200_clusters_is_complete_and_small():
    adata = make_gaussians([8] * 200, n_genes=200, gap=30)
    adata.X = np.log1p(np.abs(adata.X))
    adata.obsm["X_latent"] = np.random.default_rng(0).normal(size=(1600, 5)) / 50
    adata.obsm["X_latent"] += np.random.default_rng(1).normal(size=(200, 5)).repeat(8, axis=0)
    scloo.tl.check_clusters(adata, "truth", use_rep="X_latent", report=False, **QUICK_OPTIONS | {"n_folds": 1})
    html = scloo.get.html_report(adata, "truth")
    page = parse_page(html)
    assert len(html.encode()) < MAX_PAGE_BYTES / 2
    assert len(read_table(page, "clusters")) == 200
    for section in ("markers", "tree"):
        assert sorted(text.text for text in find_section(page, section).findall(".//text[@y][title]")) == sorted(
            adata.obs["truth"].cat.categories
        )


def test_pipeline_step_writes_labels_and_page(tmp_path, monkeypatch):
    adata = make_cell_types()
    with anndata.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(tmp_path / "input.h5ad")
    arguments = [str(tmp_path / name) for name in ("input.h5ad", "labels.csv", "page.html")]
    monkeypatch.setattr(sys, "argv", ["pipeline_step.py", *arguments, "--n-jobs", "1"])
    runpy.run_path(ROOT / "docs/examples/pipeline_step.py", run_name="__main__")
    labels = pd.read_csv(tmp_path / "labels.csv", index_col=0)
    assert sorted(pd.crosstab(labels["loo_best"], adata.obs["truth"]).to_numpy().ravel()) == [0] * 6 + [30] * 3
    assert len(read_table(parse_page((tmp_path / "page.html").read_text(encoding="utf-8")), "clusters")) == 3
