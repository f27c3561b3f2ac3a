"""Stubs generated from `protos/neurond/v1` by `make stubs`."""
