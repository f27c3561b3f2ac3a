"""Column types, column roles, targets and splits. Converts a dataset to numeric matrices, using only NumPy."""
