import numpy as np
import pandas as pd
import pytest

from scloo._resampling.split_plan import make_split_plan


def make_plan(n_cells, **options):
    defaults = dict.fromkeys(["leave_out", "groups", "n_folds", "n_reseeds"])
    return make_split_plan(n_cells, **{"default_leave_one_out": False, "seed": 0, **defaults, **options})


def get_held_out_indices(split_plan):
    return [split.removed for split in split_plan.splits if split.kind == "main"]


def test_default_plan_holds_out_cells_equally():
    folds = get_held_out_indices(make_plan(1000))
    assert len(folds) == 20
    assert set(np.bincount(np.concatenate(folds))) == {4}


@pytest.mark.parametrize("n_cells", [50, 500, 505])
def test_default_plan_for_small_datasets(n_cells):
    folds = [(split.kind, len(split.removed)) for split in make_plan(n_cells).splits]
    assert folds == [("main", n_cells // 5)] * 20 + [("reseed", 0)] * 3


@pytest.mark.parametrize("options", [{"leave_out": 1}, {"default_leave_one_out": True}])
def test_leave_one_out(options):
    assert [list(cells) for cells in get_held_out_indices(make_plan(40, **options))] == [[i] for i in range(40)]


@pytest.mark.parametrize(("leave_out", "expected_count"), [(7, 7), (0.1, 10), (1, 1), (0.001, 1), (np.int64(3), 3)])
def test_leave_out_accepts_count_or_fraction(leave_out, expected_count):
    folds = get_held_out_indices(make_plan(100, leave_out=leave_out, n_folds=9))
    assert [len(cells) for cells in folds] == [expected_count] * 9
    assert len(np.unique(np.concatenate(folds))) == 9 * expected_count


def test_leave_one_group_out():
    groups = pd.Categorical(list("abcabca"))
    assert [list(cells) for cells in get_held_out_indices(make_plan(7, groups=groups))] == [[0, 3, 6], [1, 4], [2, 5]]
