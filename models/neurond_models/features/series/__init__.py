"""Reads rows as the time steps of one or more series."""
