"""Technical explanations of clusters and borders, from per-cluster gene statistics."""
