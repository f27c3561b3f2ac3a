"""Continues a regression beyond the training range of a feature, where embeddings alone are constant.

`backtest` decides whether one series of values has a trend, `fitting` applies it to each end of each feature, and
`network` adds the result to the predictions.
"""
