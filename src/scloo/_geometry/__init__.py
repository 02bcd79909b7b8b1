"""Distances, nearest neighbors, graphs and PCA on plain arrays."""
