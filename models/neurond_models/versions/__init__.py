"""A trained version: loading, prediction and evaluation."""
