import anndata
import numpy as np
import pytest
import scanpy as sc
from scipy import sparse

import scloo
from scloo._input import InputOptions, InputReader
from scloo._parallel import memory as limits
from scloo._utils.messages import RunLog
from scloo._workflows import memory
from scloo._workflows.memory import GB, MemoryRequest, count_workers_within_memory
from scloo.methods import KMeans, Leiden
from support.blobs import make_cell_types
from support.runs import add_graph, make_gaussians


def patch_available_memory(monkeypatch, gigabytes):
    for name in ("get_available_memory", "get_memory_limit"):
        monkeypatch.setattr(memory, name, lambda: int(gigabytes * GB))


@pytest.mark.parametrize(
    ("n_cells", "options", "setting"),
    [
        (100_000, {"space": "expression"}, "space='embedding'"),
        (40_000, {"methods": "pca_kmeans", "sizes": range(2, 400)}, "`sizes`"),
        (20_000, {"methods": "pca_ward"}, "pca_ward. Remove it from `methods`"),
    ],
)
def test_memory_error_is_raised_before_reading_data(n_cells, options, setting, monkeypatch):
    patch_available_memory(monkeypatch, 3)
    monkeypatch.setattr(InputReader, "_read_dataset", lambda *_: pytest.fail("The data was read."))
    adata = anndata.AnnData(sparse.csr_matrix((n_cells, 20_000), dtype=np.float32))
    with pytest.raises(MemoryError, match=setting):
        scloo.tl.loo_validate(adata, progress=False, **options)
    assert not adata.uns


def count_workers(n_cells, *, is_default):
    request = MemoryRequest(
        n_cells=n_cells,
        n_genes=0,
        n_dimensions=50,
        n_neighbors=15,
        input_bytes=200 * n_cells,
        gene_bytes=0,
        methods={"leiden": Leiden(), "pca_kmeans": KMeans()},
        sizes=[],
        n_resolutions=12,
        space="embedding",
    )
    log = RunLog()
    return count_workers_within_memory(request, 16, log, is_default=is_default), " ".join(log.messages)


def test_worker_count_is_limited_by_memory(monkeypatch):
    counts = []
    for gigabytes in (3, 12, 200):
        patch_available_memory(monkeypatch, gigabytes)
        count, message = count_workers(1_000_000, is_default=False)
        counts.append(count)
        assert ("would not fit" in message) == (count < 16)
    assert 1 == counts[0] < counts[1] < counts[2] == 16


def test_default_n_jobs_is_reduced_only_for_large_data(monkeypatch):
    patch_available_memory(monkeypatch, 200)
    assert count_workers(30_000, is_default=True) == (16, "")
    count, message = count_workers(1_000_000, is_default=True)
    assert count == 1
    assert "`n_jobs=16` is faster" in message


def test_low_memory_run_uses_no_worker_processes(monkeypatch):
    patch_available_memory(monkeypatch, 0.2)
    calls = []

    def assign_round_robin(fold, size, rng):
        calls.append(fold.n_obs)
        return np.arange(fold.n_obs) % size

    scloo.tl.loo_validate(
        make_cell_types(), [assign_round_robin], sizes=2, n_folds=4, n_reseeds=0, n_jobs=4, progress=False
    )
    assert calls == [90, 72, 72, 72, 72]


def test_low_available_memory_does_not_raise_below_limit(monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 0)
    adata = make_cell_types()
    scloo.tl.loo_validate(adata, "pca_ward", sizes=3, n_folds=2, progress=False)
    assert adata.obs["loo_pca_ward_k3"].nunique() == 3


def test_input_shape_reflects_genes_and_graph_in_use():
    adata = make_gaussians([60, 60], n_genes=200)
    sc.pp.pca(adata, n_comps=12)
    adata.var["highly_variable"] = np.arange(200) < 10
    add_graph(adata, "X_pca", n_neighbors=40)
    shape = InputReader(adata, InputOptions(), {"embedding"}, RunLog()).shape
    assert (shape.n_genes, shape.gene_bytes, shape.n_dimensions, shape.n_neighbors) == (200, adata.X.nbytes, 12, 40)


@pytest.mark.parametrize(
    ("cgroup_content", "limit_file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("5:cpu,cpuacct:/other\n4:memory:/job/step\n0::/", "memory/job/memory.limit_in_bytes"),
    ],
    ids=["v2", "v1"],
)
def test_cgroup_memory_limit_is_enforced(cgroup_content, limit_file, tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text(cgroup_content)
    (tmp_path / limit_file).parent.mkdir(parents=True)
    (tmp_path / limit_file).write_text("1000\n")
    monkeypatch.setattr(limits, "_PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    with pytest.raises(MemoryError, match="at most"):
        scloo.tl.consensus_cluster(make_cell_types(), sizes=3, progress=False)
