"""Prediction intervals for a regression, calibrated on out-of-fold residuals.

A row's residual is modeled as `scale * z`. The scale depends on the predicted value and on the last hidden layers. The
quantiles of z depend on the predicted value, so an interval can be skewed.
"""
