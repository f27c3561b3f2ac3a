"""Converts files, data frames, arrays and records to typed columns. `sources.read_labeled_rows` is the entry point."""
