import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import scanpy as sc

import scloo
from scloo._utils import constants, size_thresholds
from scloo._utils.param_validation import PARAMETER_LIMITS

ROOT = Path(__file__).parents[1]
EXAMPLE_PAGE_NAMES = ("cluster", "check", "embeddings", "share", "paper", "consensus", "methods", "own_method")
PAGES = ["README.md", *(f"docs/{name}.md" for name in EXAMPLE_PAGE_NAMES)]
# For each cell-count threshold that affects results, a keyword of its row in docs/large_data.md.
THRESHOLD_KEYWORDS = {
    "MAX_CELLS_RANDOM_INIT": "k-means++",
    "MAX_CELLS_LARGE_PERPLEXITY": "perplexity",
    "MAX_CELLS_STRICT_NMF": "NMF",
    "MAX_CELLS_DISTANCE_MATRIX": "sketch",
    "MAX_CELLS_DEFAULT_WARD": "Ward",
    "MAX_CELLS_THREE_RESEEDS": "reseeded instead of three",
    "MAX_CELLS_EXACT_NEIGHBORS": "approximate",
    "MAX_CELLS_TWENTY_FOLDS": "10 folds",
    "MAX_CELLS_TEN_FOLDS": "5 folds",
    "MAX_CELLS_IGRAPH": "igraph",
    "MAX_CELLS_FULL_SHUFFLE": "in blocks",
    "MAX_CELLS_EXACT_MEASURES": "estimated",
    "MAX_CELLS_ONE_RESEED": "no reseeded fold",
}


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.filterwarnings("error::UserWarning", "ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("page", PAGES)
def test_page_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", read_page(page), re.DOTALL):
        exec(example, namespace)
    plt.close("all")
    assert any(key == "loo" or key.endswith("_checked") for key in namespace["adata"].uns)


@pytest.mark.parametrize("module", scloo.__all__)
def test_api_reference_lists_all_public_names(module):
    section = read_page("docs/api.md").split(f"module:: scloo.{module}\n")[1].split("```")[0]
    assert set(getattr(scloo, module).__all__) <= set(section.split())


def test_ranking_weights_are_documented():
    section = read_page("docs/evidence.md").split("## Ranking")[1].split("##")[0]
    rows = re.findall(r"^\| `(\w+)`.* \| (\d+) \|$", section, re.MULTILINE)
    assert {measure: int(weight) for measure, weight in rows} == constants.RANKING_WEIGHTS


def test_size_thresholds_are_documented():
    first_group = Path(size_thresholds.__file__).read_text().split("# Thresholds that affect")[1]
    assert set(re.findall(r"([A-Z_]+) =", first_group)) == set(THRESHOLD_KEYWORDS)
    rows = re.findall(r"^\| above ([\d,]+) \| (.*) \|$", read_page("docs/large_data.md"), re.MULTILINE)
    documented = {
        name: [int(n.replace(",", "")) for n, text in rows if keyword in text]
        for name, keyword in THRESHOLD_KEYWORDS.items()
    }
    assert documented == {name: [getattr(size_thresholds, name)] for name in THRESHOLD_KEYWORDS}
    assert len(rows) == len({getattr(size_thresholds, name) for name in THRESHOLD_KEYWORDS})


@pytest.mark.parametrize("argument", PARAMETER_LIMITS)
def test_parameter_limits_are_documented(argument):
    limits = read_page("docs/large_data.md").split("## Limits")[1].split("##")[0]
    assert re.search(rf"`{argument}`.*\|.*\b{PARAMETER_LIMITS[argument]:,}(?![\d,])", limits)


def test_report_lines_and_stored_keys_are_documented():
    adata = sc.datasets.pbmc68k_reduced()
    scloo.tl.loo_validate(adata, "tree", compare="louvain", batch_key="phase", n_folds=2, n_reseeds=0, progress=False)
    scloo.tl.rank_methods(adata, pick="tree_r1", report=False)
    for line in scloo.get.report(adata).splitlines():
        assert f"| {line.split(':')[0]} |" in read_page("docs/cluster.md")
    stored = adata.uns["loo"]
    for name in (*stored, *stored["ranking"], *stored["clusters"], *stored["borders"], *stored["replication"]):
        assert re.search(f'[`"]{name}[`"]', read_page("docs/format.md")), name
