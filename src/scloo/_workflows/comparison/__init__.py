"""Comparison of embeddings and parameter values at matched numbers of clusters."""
