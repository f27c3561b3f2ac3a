"""The training pipeline, from a request to a version."""
