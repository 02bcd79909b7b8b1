import re
from importlib.metadata import version

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import scloo
from support import simulate
from support.blobs import make_cell_types
from support.runs import add_graph, assert_deep_equal, make_gaussians

QUICK_OPTIONS = {"n_folds": 3, "n_jobs": 1, "progress": False}
MANUAL_PICK = "loo_pca_kmeans_k5"
pytestmark = pytest.mark.filterwarnings("ignore:There is no evidence")


def validate_and_rank(adata, methods, **options):
    scloo.tl.loo_validate(adata, methods, n_reseeds=0, **QUICK_OPTIONS | options)
    scloo.tl.rank_methods(adata, report=False, key=options.get("key_added", "loo"))
    return adata


def parse_report(adata, **options):
    report = scloo.get.report(adata, **options).splitlines()
    assert len(report) <= 11
    return {title: text.strip() for title, text in (line.split(":", 1) for line in report)}


@pytest.fixture(scope="module")
def original():
    adata = make_gaussians([80, 50, 30])
    adata.obs["donor"] = ["x", "y"] * 80
    adata.obsm["X_umap"] = adata.X[:, :2].copy()
    return validate_and_rank(adata, ["tree", "pca_kmeans"], sizes=[2, 3, 5, 8], batch_key="donor")


@pytest.fixture
def adata(original):
    return original.copy()


def test_report_lists_pick_gaps_and_alternatives(adata, capsys):
    scloo.tl.rank_methods(adata)
    assert capsys.readouterr().out == scloo.get.report(adata) + "\n"
    report_lines = parse_report(adata)
    assert f"{adata.uns['loo']['best']} (3 clusters)" in report_lines["Pick"]
    assert "loo_best" in report_lines["Pick"]
    assert report_lines["Gaps"].startswith("3 discrete populations")
    assert report_lines["Doubt"].startswith("none")
    assert re.fullmatch(r"coarser: \w+_k2 \(2 clusters\); finer: \w+_k5 \(5 clusters\)", report_lines["Choices"])
    assert not {"Gradients", "Note"} & set(report_lines)


@pytest.mark.parametrize("key", ["loo", "other"])
def test_suggested_call_runs(key):
    adata = validate_and_rank(make_gaussians([30, 30]), "tree", key_added=key)
    call = re.search(r"scloo\.[\w.]+\(.*?\)", parse_report(adata, key=key)["Next"])[0]
    assert eval(call)["kind"].tolist() == ["gap"]


def test_report_describes_continuum_as_gradients():
    adata = validate_and_rank(simulate.simulate_trajectory("line", 300, n_genes=200), "pca_kmeans", sizes=3)
    report_lines = parse_report(adata)
    assert report_lines["Gaps"].startswith("none")
    assert report_lines["Gradients"].count(" vs ") == 2
    assert "arbitrary" in report_lines["Gradients"]


def test_report_names_unseparated_clusters():
    adata = make_gaussians([200, 40])
    adata.obs["mine"] = np.where(adata.obs["truth"] == "1", "real", [f"part {cell % 2}" for cell in range(240)])
    scloo.tl.rank_methods(validate_and_rank(adata, "tree", compare="mine"), pick="mine", report=False)
    doubt_line = parse_report(adata)["Doubt"]
    assert "part 0 vs part 1" in doubt_line
    assert "real" not in doubt_line


def test_report_lists_all_actions_first():
    adata = make_gaussians([150] + [25] * 15 + [300], gap=12)
    adata.X[-150:, -1] += 3
    adata.obs["donor"] = np.where(adata.obs["truth"].isin(["1", "2"]), "c", ["a", "b", "d"] * 275)
    adata.obs["mine"] = adata.obs["truth"].astype(str) + " with a long name\nof two lines"
    scloo.tl.loo_validate(
        adata, "pca_ward", sizes=[4, 25, 40], batch_key="donor", compare=["mine", "truth"], **QUICK_OPTIONS
    )
    scloo.tl.rank_methods(adata, pick="pca_ward_k25", measures="conventional", report=False)
    report_lines = parse_report(adata[5:])
    assert {"Pick", "Gaps", "Gradients", "Donors", "Doubt", "Choices", "Yours", "Note", "Next"} <= set(report_lines)
    titles = list(report_lines)
    assert titles[: titles.index("Gaps")] == ["Pick", "Doubt", "Flags", "Donors", "Note"]
    assert not re.search(r"and \d+ more|borne out|holds|mere cut|come back", str(report_lines))
    unstable = scloo.get.clusters(adata).query("stability < 0.595").index
    assert len(unstable) > 3
    assert set(re.findall(r"(\d+) \(\d+ cells?, stability", report_lines["Doubt"])) == set(unstable)


def test_check_report_lists_every_merge_before_kept_clusters(capsys):
    adata = make_gaussians([40] * 13, gap=14)
    halves = np.where(adata.obs["truth"] == "12", 0, np.arange(adata.n_obs) % 2)
    adata.obs["mine"] = [
        f"a long cell type name {name}.{half}" for name, half in zip(adata.obs["truth"], halves, strict=True)
    ]
    scloo.tl.check_clusters(adata, "mine", **QUICK_OPTIONS | {"n_folds": 1})
    report_lines = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines())
    assert list(report_lines)[:2] == ["Checked", "Merge"]
    groups = {tuple(sorted(re.findall(r"\d+\.\d", text))) for text in report_lines["Merge"].split(";")}
    assert groups == {(f"{index}.0", f"{index}.1") for index in range(12)}
    assert report_lines["Keep"].strip() == "a long cell type name 12.0"


@pytest.mark.parametrize("argument", [{"measures": ["SW", "DI"]}, {"weights": {"SW": 3}}])
def test_report_notes_implicit_scheme_change(adata, argument):
    scloo.tl.rank_methods(adata, report=False, **argument)
    note = parse_report(adata)["Note"]
    assert "paper's scheme" in note
    assert f"`{next(iter(argument))}` was given" in note
    scloo.tl.rank_methods(adata, scheme="importance", report=False, **argument)
    assert "was given" not in parse_report(adata)["Note"]
    scloo.tl.rank_methods(adata, report=False)
    assert "Note" not in parse_report(adata)


def test_tables_and_text_follow_manual_pick(adata):
    scloo.tl.rank_methods(adata, pick=MANUAL_PICK, report=False)
    assert adata.uns["loo"]["best"] == scloo.get.ranking(adata).index[0] == MANUAL_PICK
    assert adata.obs["loo_best"].tolist() == adata.obs[MANUAL_PICK].tolist()
    for table in (scloo.get.clusters, scloo.get.borders, scloo.get.replication):
        pd.testing.assert_frame_equal(table(adata), table(adata, MANUAL_PICK))
    report_lines = parse_report(adata)
    rank = scloo.get.ranking(adata).loc[MANUAL_PICK, "rank"]
    assert f"{MANUAL_PICK} (5 clusters)" in report_lines["Pick"]
    assert rank > 1
    assert f"you chose this pick, which ranks {rank} of 8" in report_lines["Note"]
    assert re.fullmatch(r"coarser: \w+ \(3 clusters\); finer: \w+ \(8 clusters\)", report_lines["Choices"])
    assert "(pca_kmeans_k5, 5 clusters) was chosen by the authors" in scloo.get.methods_text(adata)
    scloo.tl.prune(adata)
    assert MANUAL_PICK in adata.obs


def test_figures_follow_manual_pick(adata):
    scloo.tl.rank_methods(adata, pick=MANUAL_PICK, report=False)
    for draw in (scloo.pl.tree, scloo.pl.replication, scloo.pl.cluster_stability):
        assert len(draw(adata, show=False).get_yticks()) == 5
    texts = [text.get_text() for text in scloo.pl.summary(adata, show=False).findobj(plt.Text)]
    plt.close("all")
    assert any("pca_kmeans_k5" in text and "5 clusters" in text for text in texts)


def test_reranking_resets_manual_pick(adata, original):
    scloo.tl.rank_methods(adata, pick=MANUAL_PICK, report=False)
    scloo.tl.rank_methods(adata, report=False)
    assert_deep_equal(adata, original)


@pytest.mark.parametrize("pick", ["loo_leiden_r1", ""])
def test_unknown_pick_raises_without_changes(adata, original, pick):
    with pytest.raises(ValueError, match="pick"):
        scloo.tl.rank_methods(adata, pick=pick)
    assert_deep_equal(adata, original)


def test_best_stability_column_follows_pick(adata):
    assert adata.obs["loo_best_stability"].dtype.kind == "f"
    assert set(adata.obs["loo_best_stability"].dropna()) == {1}
    scloo.tl.rank_methods(adata, pick=MANUAL_PICK, report=False)
    np.testing.assert_array_equal(adata.obs["loo_best_stability"], scloo.get.cell_stability(adata, MANUAL_PICK))
    assert adata.obs["loo_best_stability"].min() < 0.9


def test_best_stability_is_missing_for_compared_pick():
    adata = validate_and_rank(make_gaussians([40, 40]), "tree", compare="truth")
    assert adata.obs["loo_best_stability"].notna().any()
    scloo.tl.rank_methods(adata, pick="truth", report=False)
    assert adata.obs["loo_best_stability"].isna().all()


def test_methods_text_lists_only_used_settings():
    adata = make_cell_types()
    adata.layers["logged"] = adata.X
    options = {"layer": "logged", "mask_var": np.arange(60) < 40, "n_pcs": 7, "leave_out": 9, "rng": 42}
    text = scloo.get.methods_text(
        validate_and_rank(adata, ["leiden", "pca_ward"], sizes=[2, 4], resolutions=[0.3, 2], **options)
    )
    for expected in [
        f"scloo {version('scloo')}",
        "seed 42",
        "90 cells",
        "7 principal components of 40 genes in the layer 'logged', which were refitted",
        "4 clusterings",
        "Traag et al. 2019",
        "resolution 0.3 to 2",
        "Ward 1963",
        "3 folds, 9 cells were left out",
        "3 clusters",
        f"gap: {len(scloo.get.borders(adata))}",
    ]:
        assert expected in text
    assert not re.search(r"Hartigan|batch|\n|None|\bnan\b", text)


def test_methods_text_names_embedding_graph_and_groups():
    adata = make_gaussians([40, 40])
    adata.obsm["X_scVI"] = adata.X[:, :12].copy()
    adata.obs["patient"] = list("abcd") * 20
    add_graph(adata, "X_scVI", n_neighbors=20, metric="cosine")
    text = scloo.get.methods_text(validate_and_rank(adata, "tree", groupby="patient", n_folds=None))
    for expected in [
        "12 dimensions of the embedding 'X_scVI', which was held fixed",
        "20 nearest neighbours by Cosine",
        "4 folds, one group of 'patient'",
        "checked against 'patient'",
    ]:
        assert expected.lower() in text.lower()
    assert not re.search("principal|Traag", text)


def test_methods_text_names_scheme_and_measures(adata):
    scloo.tl.rank_methods(adata, measures=["SW", "APN"], report=False)
    assert re.search(r"rank aggregation over (SW, APN|APN, SW) \(Visser and Datta", scloo.get.methods_text(adata))


def test_methods_text_uses_stored_versions(adata):
    assert f"numpy {version('numpy')}" in scloo.get.methods_text(adata).lower()
    adata.uns["loo"]["params"]["scloo_version"] = "0.0.1"
    assert "scloo 0.0.1" in scloo.get.methods_text(adata)


def test_methods_text_counts_verdicts():
    adata = make_gaussians([80, 40, 40, 40])
    adata.obs["mine"] = np.repeat(["a", "b", "lump", "right"], [40, 40, 80, 40])
    scloo.tl.check_clusters(adata, "mine", rng=7, report=False, **QUICK_OPTIONS)
    text = scloo.get.methods_text(adata, "mine")
    for expected in ["'mine' (n = 4)", "seed 7", "200 cells", "3 folds, 40 cells", "1 to keep, 2 to merge, 1 to split"]:
        assert expected in text


@pytest.mark.parametrize(("method", "expected"), [("tree", True), ("pca_tree", False)])
def test_methods_text_mentions_gene_weights_only_if_used(method, expected):
    adata = make_gaussians([30, 30])
    scloo.tl.loo_validate(adata, method, n_folds=1, n_reseeds=0, progress=False)
    scloo.tl.rank_methods(adata, report=False)
    assert ("Moran's I" in scloo.get.methods_text(adata)) is expected
