"""Datasets and reference implementations shared by the tests and benchmarks."""

import os
from pathlib import Path

SHARED_DIRECTORY = Path(os.environ.get("SCLOO_SHARED", Path(__file__).parents[3] / "shared"))
