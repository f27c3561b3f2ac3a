"""The errors for features that the light distribution, `neurond-client`, does not include."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

_FILES_EXTRA_MODULES = ("PIL", "chardet", "pyarrow", "python_calamine")


def require_full_package(feature: str, alternative: str) -> None:
    """Raise `ModuleNotFoundError` unless the full distribution is installed. `alternative` is a way to avoid it."""
    if find_spec("neurond_server") is None:
        raise ModuleNotFoundError(
            f"{feature} requires the full neurond package, but only neurond-client is installed. Either {alternative}, "
            "or run `pip uninstall neurond-client` and then `pip install .` in the root of neurond's repository",
            name="neurond_server",
        )


@contextmanager
def report_missing_files_extra() -> Iterator[None]:
    """Convert a failed import of a reader's library in the block to an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _FILES_EXTRA_MODULES:
            raise
        raise ModuleNotFoundError(
            f"reading a file or a data frame requires the module {error.name}. Either pass records or arrays, or "
            "install the extra `files`: pip install 'neurond-client[files]'",
            name=error.name,
        ) from None
