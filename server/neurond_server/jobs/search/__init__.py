"""Runs a hyperparameter search."""
