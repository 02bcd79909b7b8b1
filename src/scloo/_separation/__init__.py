"""Tests of the separation between clusters, and the cluster tree built from them.

A border is a pair of adjacent clusters. Its strength is their squared centroid distance over their connectivity.
"""
