"""Strings that commonly mark a missing value, in lowercase."""

# In a text column these could be real values, so a model treats them as one more category there.
TEXT_MISSING_MARKERS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", r"\n"})

_SPREADSHEET_ERRORS = {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#na", "#nv"}
_WORDS = {"none", "nil", "nat", "-nan", "n.a.", "n.a", "n/d", "missing", "unknown", "undefined", "not available"}
_PLACEHOLDERS = {"-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "...", "??", "0000-00-00"}
# How statistics offices mark a value that is unavailable or suppressed.
_PLACEHOLDERS |= {":", "…", "n.d.", "[c]", "[x]", "[z]", "(d)", "(na)", "(s)", "(x)"}
_PLACEHOLDERS |= {"*" * length for length in range(1, 7)}

# In a column of numbers, dates or booleans, these can only mean a missing value.
VALUE_MISSING_MARKERS = TEXT_MISSING_MARKERS | _SPREADSHEET_ERRORS | _WORDS | _PLACEHOLDERS

# The exception is a target whose other values are class labels: there, a marker such as "none" may be one more class.
AMBIGUOUS_MISSING_MARKERS = frozenset(_WORDS | _PLACEHOLDERS)

# A target with at most this many distinct integers may hold class labels.
MAX_INTEGER_CLASS_COUNT = 20
