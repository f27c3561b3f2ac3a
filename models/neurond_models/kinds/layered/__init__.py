"""Shared by the kinds that train a sequence of layers by gradient descent."""
