"""Preprocessing: the paper's normalization and the variation filter."""

from scloo.pp._filter_variation import filter_variation
from scloo.pp._log_normalize import log_normalize

__all__ = ["filter_variation", "log_normalize"]
