"""Threads for steps that release the GIL, and joblib for the others."""
