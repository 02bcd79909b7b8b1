"""Generation of Scanpy code that reproduces a Leiden candidate."""

from __future__ import annotations

import json
from typing import Any

from anndata import AnnData

from scloo._reporting.combinations import format_graph_calls
from scloo._store import StoredValidation
from scloo._store.edits import find_label_mapping
from scloo.get._docs import fill_parameter_docs


@fill_parameter_docs
def scanpy_calls(adata: AnnData, candidate: str | None = None, *, key: str = "loo", key_added: str = "leiden") -> str:
    """Return the Scanpy code that reproduces a Leiden candidate exactly.

    The code clusters your neighbour graph if the validation used it, and otherwise the graph that it stored in `obsp`.
    It targets the installed Scanpy, and is run once before it is returned, which takes as long as one Leiden
    clustering. A `ValueError` is raised if the labels differ, or if the graph or the cell order has changed.
    After a :doc:`comparison </embeddings>`, a comment gives the calls that build a graph with the candidate's settings.

    Parameters
    ----------
    {validated_adata}
    {candidate}
    {key}
    key_added
        The `obs` column that the code writes.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scloo.tl.loo_validate(adata, "leiden", resolutions=0.5, n_folds=2, progress=False)
    >>> code = scloo.get.scanpy_calls(adata, "loo_leiden_r0.5")
    >>> exec(code)
    >>> list(adata.obs["leiden"]) == list(adata.obs["loo_leiden_r0.5"])
    True
    """
    stored = StoredValidation.read(adata, key)
    measures = stored.measures
    name = stored.resolve_candidate(candidate)
    if "restrict_to" in stored.params:
        raise ValueError(
            f"The result {key!r} has `restrict_to`={stored.params['restrict_to']!r}, with which Scanpy clusters a "
            "different graph than scloo. Keep the labels in adata.obs."
        )
    settings = {other_name: json.loads(text) for other_name, text in measures["params"].items()}
    leiden_candidates = [
        other_name
        for other_name in measures.index
        if measures.loc[other_name, "graph"] and "n_iterations" in settings[other_name]
    ]
    if name not in leiden_candidates:
        hint = (
            f" The Leiden clustering most like it is {stored.similarity.loc[leiden_candidates, name].idxmax()!r}."
            if leiden_candidates
            else ""
        )
        raise ValueError(f"`candidate`: {name!r} is not a Leiden clustering, so Scanpy cannot repeat it.{hint}")
    if measures.loc[name].get("own_solver") == 1:
        raise ValueError(
            f"`candidate`: {name!r} was not clustered by igraph, so Scanpy cannot repeat it exactly. "
            "Validate with `scloo.methods.Leiden(igraph=True)`, or keep the labels in adata.obs."
        )
    graph_key, graph = stored.get_graph(name)
    # Stored values enter the code only through `float`, `int` and `repr`, so none is executable.
    options = {
        "resolution": float(measures.loc[name, "resolution"]),
        "flavor": "igraph",
        "directed": False,
        "n_iterations": int(settings[name]["n_iterations"]),
        "random_state": int(stored.params["rng"]),
    }
    code = _format_leiden_call(str(graph_key), str(key_added), options)
    test_adata = AnnData(shape=(graph.shape[0], 0), obsp={graph_key: graph})
    exec(code, {"adata": test_adata})
    if find_label_mapping(stored.get_original_labels(name), test_adata.obs[str(key_added)]) is None:
        raise ValueError(
            f"`candidate`: with this Scanpy and igraph, on this platform, sc.tl.leiden gives other labels than "
            f"{name!r}. Keep the labels in adata.obs, or run scloo.tl.loo_validate again here."
        )
    graph_calls = format_graph_calls(stored, name)
    header = ["To build a graph with the same settings:", *graph_calls] if graph_calls else []
    return "".join(f"# {line}\n" for line in header) + code


def _format_leiden_call(graph_key: str, key_added: str, options: dict[str, Any]) -> str:
    """Return code that clusters `adata.obsp[graph_key]` into `adata.obs[key_added]`, passing `options` as keywords."""
    import scanpy as sc

    keywords = ", ".join(f"{parameter}={value!r}" for parameter, value in options.items())
    if not hasattr(sc, "Preset"):
        return (
            "import scanpy as sc\n"
            "sc.tl.leiden(\n"
            f"    adata, obsp={graph_key!r}, key_added={key_added!r},\n"
            f"    {keywords},\n"
            ")"
        )
    # Scanpy 1.13 deprecates `obsp` and `key_added`. Its V2 preset halves the total edge weight, which changes labels.
    return (
        "import scanpy as sc\n"
        "from anndata.acc import A\n"
        "with sc.settings.override(preset=sc.Preset.ScanpyV1):\n"
        "    sc.tl.leiden(\n"
        f"        adata, use=A.obsp[{graph_key!r}], out=A.obs[{key_added!r}],\n"
        f"        {keywords},\n"
        "    )"
    )
