"""The flag rules under sampling error."""

import numpy as np

from scloo._flags.profiles import ClusterProfiles
from scloo._flags.rules import FlagRules, select_flags
from scloo._flags.tables import score_clusters
from scloo._input.gene_sample import read_cell_sample
from support.artifacts import log_normalize


def test_small_random_groups_at_uneven_depth_are_not_flagged():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(-1, 1, 300) * rng.lognormal(0, 0.7, (800, 1)))
    labels = np.arange(800) % 100
    sample = read_cell_sample(log_normalize(counts, map(str, range(300)), labels), labels, 100, None)
    profiles = ClusterProfiles(*sample, 100)
    scores, _ = score_clusters(profiles, FlagRules(profiles, np.bincount(labels)))
    assert sum(bool(select_flags(row)) for row in scores) <= 5
