"""Cell counts at which algorithms or defaults change. The manual's table is tested against the first group."""

# Thresholds that affect results. Each is the largest cell count at which the named behavior applies.
MAX_CELLS_RANDOM_INIT = 500
MAX_CELLS_LARGE_PERPLEXITY = 500
MAX_CELLS_STRICT_NMF = 500
MAX_CELLS_DISTANCE_MATRIX = 800  # the matrix fits in the CPU cache, and k-means operates on it
MAX_CELLS_DEFAULT_WARD = 5000
MAX_CELLS_THREE_RESEEDS = 5000
MAX_CELLS_EXACT_NEIGHBORS = 10_000
MAX_CELLS_TWENTY_FOLDS = 20_000
MAX_CELLS_TEN_FOLDS = 50_000
MAX_CELLS_IGRAPH = 50_000
MAX_CELLS_FULL_SHUFFLE = 50_000
MAX_CELLS_EXACT_MEASURES = 50_000
MAX_CELLS_ONE_RESEED = 200_000

# Thresholds that affect only run time and memory.
MAX_CELLS_CACHED_DISTANCES = 5000  # the full-data distance matrix, stored in addition to a fold's
# The matrix order is min(n_cells, n_genes).
MAX_ORDER_DENSE_EIGENSOLVER = 500
MAX_ORDER_CACHED_SCATTER = 5000
# Cell counts summed over tasks. Below them, worker startup costs more than it saves, and uninterruptible igraph calls
# are too short to delay Ctrl-C noticeably.
MIN_CELLS_WORKER_PROCESSES = 20_000
MIN_CELLS_IGRAPH_WORKER_PROCESSES = 100_000
