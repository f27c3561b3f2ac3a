"""Loaded versions and prediction.

`executor` is the entry point, and its docstring describes the steps of one prediction. It asks a `ReferenceResolver`
which version a reference names, and takes that version from the `VersionCache`.
"""
