"""Size limits, checked before any work starts."""

from neurond_models.errors import TooLargeError

MAX_COLUMNS = 1_000_000
MAX_SPARSE_COLUMNS = 2**31 - 1
MAX_CLASSES = 100_000
MAX_LEVELS = 2_000_000  # distinct values of one column
MAX_PARAMETERS = 250_000_000  # summed over all ensemble members
MAX_UNITS = 1_000_000  # in one layer of prototypes
MAX_HORIZON = 10_000  # time steps of one forecast
MAX_FORECAST_VALUES = 25_000_000  # in one forecast, summed over all its series
MAX_ROWS = 2**31 - 1
# Summed over all records, or over a sparse matrix that must be made dense. They use memory but no request bytes.
MAX_ABSENT_KEYS = 100_000_000
MIN_CALIBRATION_ROWS = 10  # held-out rows, for prediction intervals
MAX_MAGNITUDE = 1e30  # of any input value, because networks compute in float32


def check_limit(count: int, limit: int, description: str) -> None:
    """Raise TooLargeError if `count` exceeds `limit`. `description` is a plural noun phrase for what is counted."""
    if count > limit:
        raise TooLargeError(f"{description}: {count:,} exceeds the limit of {limit:,}")
