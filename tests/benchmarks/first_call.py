"""Import time, and the JIT compilation time of the first call."""

import os
import subprocess
import sys
import tempfile

IMPORTS = """
import time
start = time.perf_counter()
import scanpy
middle = time.perf_counter()
import scloo
end = time.perf_counter()
scloo.tl
tools = time.perf_counter() - end
print(f"  import scanpy {middle - start:.2f} s; scloo adds {end - middle:.3f} s, and scloo.tl {tools:.3f} s")
"""
CALLS = """
import time, scanpy, scloo
for ordinal in ("first", "second"):
    adata = scanpy.datasets.pbmc68k_reduced()
    start = time.perf_counter()
    scloo.tl.loo_validate(adata, progress=False)
    scloo.tl.rank_methods(adata, report=False)
    print(f"  {ordinal} call on {adata.n_obs} cells: {time.perf_counter() - start:.1f} s")
"""


def run_script(title, code, cache_directory):
    print(title, flush=True)
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": cache_directory}, check=True)


def main():
    with tempfile.TemporaryDirectory() as cache_directory:
        run_script("Empty cache", CALLS, cache_directory)
        run_script("Filled cache, new process", CALLS, cache_directory)
        run_script("Importing", IMPORTS, cache_directory)


if __name__ == "__main__":
    main()
