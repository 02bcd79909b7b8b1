"""Report lines and Scanpy calls for a comparison of embeddings or parameter values."""

from __future__ import annotations

import json
from collections.abc import Iterator

from scloo._reporting.formatting import format_list
from scloo._store.validation_result import StoredValidation


def format_combination_lines(stored: StoredValidation) -> Iterator[tuple[str, str]]:
    """Yield the report's `(title, text)` pairs on the ranked combinations; none unless the run compared any."""
    if "combinations" not in stored.entry:
        return
    table = stored.ranking["methods"]
    params = stored.params
    source = "the genes'" if params["explained"] == "genes" else "the embeddings'"
    batch_text = f" consistently across {params['batch_key']!r}" if "batch_key" in params else ""
    caveat = "" if params["explained"] == "genes" else "; without genes, what all embeddings lost could not be judged"
    if "batch_key" not in params and table["use_rep"].nunique() > 1:
        caveat += "; without `batch_key`, batch effects count as biology"
    winner = table.iloc[0]
    yield (
        "Winner",
        f"{table.index[0]}, of {len(table)} at {min(params['sizes'])} to {max(params['sizes'])} clusters: it explains "
        f"{winner['explained_variance']:.2%} of {source} variance{batch_text}, at stability {winner['stability']:.2f}"
        f"{caveat}",
    )
    if len(table) > 1:
        others = table.iloc[1:]
        as_good_text = format_list(others.index[others["as_good"]])
        runner_up_text = (
            f"{others.index[0]} ({others['explained_variance'].iloc[0]:.2%}, {others['stability'].iloc[0]:.2f})"
        )
        yield "As good", as_good_text if others["as_good"].any() else f"none; next is {runner_up_text}"
    if calls := format_graph_calls(stored, stored.best):
        row = stored.measures.loc[stored.best]
        if n_iterations := json.loads(row["params"]).get("n_iterations"):
            options = f"resolution={float(row['resolution'])}, flavor='igraph', n_iterations={int(n_iterations)}"
            calls.append(f"sc.tl.leiden(adata, {options}, random_state={int(params['rng'])})")
        yield "Scanpy", "; ".join(calls)


def format_graph_calls(stored: StoredValidation, candidate: str) -> list[str]:
    """Return the Scanpy calls that build a graph with the settings of `candidate`; none if they do not describe it.

    Stored values enter the calls only through `int` and `repr`, so none is executable.
    """
    row = stored.measures.loc[candidate]
    parameters = json.loads(row["params"])
    combinations = stored.entry.get("combinations")
    if combinations is None or row["method"] not in combinations.index:
        return []
    settings = combinations.loc[row["method"]]
    is_plain = "use_rep" in parameters or (
        (parameters.get("n_genes", 0), parameters.get("scale"), parameters.get("ignore_embedding"))
        == (None, False, False)
    )
    if not (is_plain and settings["n_neighbors"] and "restrict_to" not in stored.params):
        return []
    calls = []
    if not settings["use_rep"]:
        gene_options = "".join(
            f", {name}={str(value)!r}"
            for name in ("layer", "mask_var")
            if isinstance(value := stored.params.get(name), str)
        )
        calls.append(f"sc.pp.pca(adata, n_comps={int(settings['n_pcs'])}{gene_options})")
    options = f"n_neighbors={int(settings['n_neighbors'])}, n_pcs={int(settings['n_pcs'])}"
    options += f", use_rep={str(settings['use_rep'] or 'X_pca')!r}"
    if (metric := str(parameters.get("metric") or stored.params["graph_metric"])) != "euclidean":
        options += f", metric={metric!r}"
    return [*calls, f"sc.pp.neighbors(adata, {options})"]
