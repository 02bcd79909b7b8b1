"""Resampling plans, folds and their caches."""
