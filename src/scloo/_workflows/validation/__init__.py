"""Leave-out validation on arrays: fit the candidates, recluster each fold, and build the result tables."""
