"""Clustering algorithms that map plain arrays to labels."""
