"""Builds a sequence of layers into kernel calls, and runs those calls to train or to predict.

`graph` defines the layer interface, `layers/` implements it, `solvers/` trains them and `predictor` serves them.
"""
