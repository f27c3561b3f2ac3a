"""Evaluation metrics, and the samples that reports plot."""
