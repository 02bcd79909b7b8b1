"""Every constant that shapes the default clustering: its embedding, its tree, the tree's test and the ranking.

`tests/benchmarks/constants.py` halves and doubles those of the embedding, the tree and the test, and
`tests/benchmarks/selection.py` varies the ranking's weights. Both validate the choice by leaving out studies.
"""

from types import MappingProxyType

# Embedding

# Added to each gene's variance before standardizing, as a fraction of the median variance. Without it, a gene that is
# detected in a few cells would weigh as much as a marker.
VARIANCE_FLOOR = 0.1
# Added to each cell's squared norm before normalizing, as this / n_comps times the mean. Without it, cells near the
# origin would be scattered over the unit sphere; and the fewer the components, the more of the signal is in the norm.
NORM_OFFSET = 25
# Neighbors per cell, excluding the cell itself. This is Scanpy's default, so the search is usually shared with Leiden.
N_NEIGHBORS = 14

# Tree

# Micro-clusters are Leiden communities at resolution sqrt(n_cells) / this, so that few of them contain two types.
MICRO_CLUSTER_DIVISOR = 5
# Caps that resolution at a few thousand micro-clusters, because merging is quadratic in their number.
MAX_MICRO_CLUSTER_RESOLUTION = 40
# Added to the connectivity of two clusters, so that disconnected pairs are ordered by distance.
CONNECTIVITY_OFFSET = 0.03
# The modularity resolution that selects the level `r1`. At 1, modularity cuts large cell types.
MODULARITY_RESOLUTION = 0.35
# That level is the finest one within this of the highest modularity, in units of twice the resolution. Splitting off a
# rare type changes modularity so little that the maximum itself would often merge it.
MODULARITY_TOLERANCE = 0.008

# Test

# Added to the diagonal of a pooled covariance, as a fraction of its mean, to keep discriminants of few cells stable.
COVARIANCE_SHRINKAGE = 0.1
# Fewer cells are outliers: a centroid fitted without one of them would have no spread.
MIN_CLUSTER_SIZE = 3
# The cells per cluster on which a discriminant is fitted, and that are projected on it. They bound the cost of a test.
MAX_FIT_CELLS = 400
MAX_PROJECTED_CELLS = 2000

# Verdicts

# The overlap of a user's cluster with one of the pick is a part if it holds this fraction of the smaller of the two.
MIN_PART_FRACTION = 0.25

# Ranking

# The coarser and finer choices are the levels nearest to this factor fewer and more clusters than the pick.
LEVEL_SIZE_RATIO = 2
# The weights that rank the methods at one number of clusters. Of the paper's measures, APN and then CN best predict
# which method recovers the cell types. Stability counts a rare cluster as much as a large one, which they do not.
RANKING_WEIGHTS = MappingProxyType({"stability": 6, "AD": 1, "APN": 4, "CN": 2, "SW": 1, "DI": 1, "IGP_mean": 1})

# Comparison of embeddings and parameters; `tests/benchmarks/embeddings.py` validates these.

# Combinations are compared at the tree's number of clusters, and at this factor fewer and more.
MATCHED_SIZE_RATIO = 1.4
# The weights of the measures that rank combinations. Neither depends on the space in which a candidate was clustered.
COMPARISON_WEIGHTS = MappingProxyType({"explained_variance": 10, "stability": 1})
# A combination is as good as the winner within this fraction of its explained variance and this much stability.
EXPLAINED_VARIANCE_MARGIN = 0.02
STABILITY_MARGIN = 0.05
