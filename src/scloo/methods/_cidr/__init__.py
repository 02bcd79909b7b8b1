"""CIDR: clustering through imputation and dimensionality reduction."""

from scloo.methods._cidr.method import CIDR

__all__ = ["CIDR"]
