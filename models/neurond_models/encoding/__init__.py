"""Scaling that is fitted on the training rows, and the input layers that apply it."""
