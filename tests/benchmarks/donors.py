"""Rates at which `validate_independent` reproduces true types and random splits, and leaves novel types unassigned."""

import argparse
import warnings
from collections import defaultdict

import labelled
import numpy as np
import pandas as pd
from labelled import print_rate

import scloo

# The other types are continuous with a neighboring type, as CD8 T cells are with NK cells.
DISTINCT_IN_KANG = ("B cells", "CD14+ Monocytes", "CD4 T cells")


def split_by_donor(seed, kang):
    """Return the cells of four donors, those of the other four, and the types to withhold."""
    is_first = kang.obs["donor"].isin(np.random.default_rng(seed).permutation(kang.obs["donor"].cat.categories)[:4])
    return kang[is_first].copy(), kang[~is_first].copy(), DISTINCT_IN_KANG


def simulate_batches(seed, _):
    cells = labelled.simulate.simulate_cell_types([900, 600, 300, 150], batch_effect=0.1, seed=seed)
    cells.obs["cell_type"] = cells.obs["type"]
    return *(cells[cells.obs["batch"] == batch].copy() for batch in "01"), ("0", "1", "2", "3")


def transfer_labels(adata, labels, query):
    adata.obs["manual"] = pd.Categorical(labels)
    scloo.tl.validate_independent(adata, query, "manual", report=False)
    return query.uns["independent"]["clusters"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    n_seeds = parser.parse_args().seeds
    warnings.simplefilter("ignore")
    kang = labelled.preprocess_counts(labelled.read_dataset("kang_pbmc"))
    for source in (split_by_donor, simulate_batches):
        reproduced = defaultdict(list)
        unassigned = defaultdict(list)
        for seed in range(n_seeds):
            adata, query, distinct = source(seed, kang)
            rng = np.random.default_rng(seed)
            types = adata.obs["cell_type"].astype(object)
            withheld = distinct[seed % len(distinct)]
            table = transfer_labels(adata, types, query)
            reproduced["types of 50 cells or more"] += list(table.loc[table["size"] >= 50, "reproduced"])
            unassigned["cells, with no type withheld"].append(query.obs["independent"].isna().mean())
            halves = types.mask((types == withheld) & (rng.random(len(types)) < 0.5), "half")
            reproduced["random halves"] += list(
                transfer_labels(adata, halves, query).loc[[withheld, "half"], "reproduced"]
            )
            transfer_labels(adata[types != withheld].copy(), types[types != withheld], query)
            is_missing = query.obs["independent"].isna()
            is_new = query.obs["cell_type"] == withheld
            unassigned["the withheld type"].append(is_missing[is_new].mean())
            unassigned["the other cells"].append(is_missing[~is_new].mean())
        for kind, outcomes in reproduced.items():
            print_rate(f"{source.__name__}, {kind}: reproduced", outcomes)
        for kind, fractions in unassigned.items():
            span = f"{min(fractions):.1%} to {max(fractions):.1%}"
            print(f"{source.__name__}, {kind}: {np.mean(fractions):.1%} unassigned ({span})", flush=True)


if __name__ == "__main__":
    main()
