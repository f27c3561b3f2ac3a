"""Operating-system mechanisms."""
