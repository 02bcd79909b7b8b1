"""The first five default folds cover the cells, apart from a rounding remainder."""

import numpy as np
import pytest

from scloo._resampling.split_plan import make_split_plan


@pytest.mark.parametrize("n_cells", range(100, 105))
def test_first_default_folds_cover_the_cells(n_cells):
    plan = make_split_plan(n_cells, None, None, None, None, 0, default_leave_one_out=False)
    removed = np.concatenate([split.removed for split in plan.splits[:5]])
    assert len(set(removed)) == min(n_cells, len(removed)) >= n_cells - 2
