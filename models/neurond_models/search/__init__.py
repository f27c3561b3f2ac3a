"""Hyperparameter search: the portfolio of trials, their scoring, and the selection of a mixture of them."""
