"""The meaning of a cell, for every form of input. The SDK and the server both use it, and it needs only NumPy.

`numbers`, `dates` and `durations` have the grammars. `cells` parses 1 value in a known format, as a version does.
`column_parser` infers the type of a text column, and `table_parser` selects 1 format for each column of a table.
`levels` decides which spellings are the same category level.
"""
