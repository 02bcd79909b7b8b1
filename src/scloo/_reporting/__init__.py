"""Text reports of stored results."""
