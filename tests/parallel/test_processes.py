"""Behavior that requires a fresh interpreter."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import scloo

SCRIPT_PREAMBLE = """
import scanpy as sc, scloo
def compute_measures(methods, **options):
    adata = sc.datasets.blobs(n_observations=300, n_centers=3, cluster_std=6)
    scloo.tl.loo_validate(adata, methods, n_folds=6, progress=False, **options)
    return adata.uns["loo"]["measures"]
"""


def run_script(directory, script, **environment):
    (directory / "script.py").write_text(script)
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=directory, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_import_is_lazy(tmp_path):
    script = """
import sys, scloo
print("numba" in sys.modules)
import numba, scloo.tl, scloo.metrics, scloo.methods, scloo.get
kernels = [k for name, m in sys.modules.copy().items() if "scloo" in name for k in vars(m).values()]
kernels = [k for k in kernels if isinstance(k, numba.core.dispatcher.Dispatcher)]
print(len(kernels) > 10, any(k.signatures for k in kernels), len({"scanpy", "igraph", "umap"} & set(sys.modules)))
"""
    assert run_script(tmp_path, script) == ["False", "True", "False", "0"]


def test_workers_run_lambdas_without_main_guard(tmp_path):
    script = """
import os
print("started")
def record_process_id(adata, size, rng):
    open(f"{os.getpid()}.pid", "w").close()
    return rng.integers(size, size=adata.n_obs)
methods = {"random": record_process_id, "sign": lambda adata, size, rng: adata.X[:, 0] > 0}
print(compute_measures(methods, sizes=2, n_jobs=2).equals(compute_measures(methods, sizes=2, n_jobs=1)))
"""
    assert run_script(tmp_path, SCRIPT_PREAMBLE + script) == ["started", "True"]
    assert len(list(tmp_path.glob("*.pid"))) > 1


def test_concurrent_calls_agree_under_workqueue_layer(tmp_path):
    script = """
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info, threadpool_limits
expected = compute_measures(None, n_jobs=1)
threadpool_limits(2)
with ThreadPoolExecutor(2) as pool:
    print(all(table.equals(expected) for table in pool.map(lambda _: compute_measures(None, n_jobs=1), range(2))))
print(min(library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"))
"""
    assert run_script(tmp_path, SCRIPT_PREAMBLE + script, NUMBA_THREADING_LAYER="workqueue") == ["True", "2"]


@pytest.mark.skipif(os.name == "nt", reason="On Windows, numba does not derive its cache directory from HOME.")
@pytest.mark.parametrize("is_home_writable", [True, False])
def test_read_only_install_runs_and_caches_kernels_if_home_is_writable(tmp_path, is_home_writable):
    package = shutil.copytree(
        Path(scloo.__file__).parent, tmp_path / "scloo", ignore=shutil.ignore_patterns("__pycache__")
    )
    # A regular file at a directory's path blocks writing for any user, root included.
    (package / "_kernels" / "__pycache__").touch()
    if not is_home_writable:
        (tmp_path / "home").touch()
    script = "import scloo; print(scloo.metrics.adjusted_rand_index([0, 0, 1], [1, 1, 0]), scloo.__file__)"
    home_variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    assert run_script(tmp_path, script, **home_variables, NUMBA_CACHE_DIR="") == ["1.0", str(package / "__init__.py")]
    assert any(tmp_path.rglob("*.nbi")) == is_home_writable
