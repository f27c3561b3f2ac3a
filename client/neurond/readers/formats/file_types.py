"""Identifies the format of a table file from its path."""

from pathlib import Path
from typing import Literal

from neurond.readers.formats.text_file import COMPRESSION_BY_SUFFIX
from neurond_models.errors import InvalidDataError

type TableFormat = Literal["delimited", "json", "numpy", "parquet", "arrow", "workbook"]

_SUFFIXES_BY_FORMAT: frozendict[TableFormat, str] = frozendict(
    {
        "delimited": ".csv .tsv .txt",
        "json": ".jsonl .ndjson .json",
        "numpy": ".npy .npz",
        "parquet": ".parquet .pq",
        "arrow": ".arrow .feather .ipc",
        "workbook": ".xlsx .xlsm .xlsb .xls .ods",
    }
)
_SUFFIXES_BY_UNSUPPORTED_FORMAT = frozendict(
    {
        "ARFF": ".arff",
        "Avro": ".avro",
        "DuckDB": ".duckdb",
        "HDF5": ".h5 .hdf5",
        "HTML": ".html .htm",
        "LIBSVM": ".libsvm .svmlight",
        "MATLAB": ".mat",
        "NetCDF": ".nc",
        "ORC": ".orc",
        "PC-Axis": ".px",
        "PDF": ".pdf",
        "pickle": ".pkl .pickle",
        "R data": ".rds .rda .rdata",
        "SAS": ".sas7bdat .xpt",
        "SPSS": ".sav .por",
        "SQLite": ".sqlite .sqlite3",
        "Stata": ".dta",
        "XML": ".xml",
        "ZIP": ".zip",
        "tar": ".tar .tgz",
        "7z": ".7z",
        "xz": ".xz",
    }
)


def find_table_format(path: Path) -> TableFormat | None:
    """Return the table format that `path` indicates, or None. Raises InvalidDataError for an unsupported format."""
    if path.is_dir():
        return "parquet" if _is_parquet_directory(path) else None
    suffix = path.suffix.lower()
    if suffix in COMPRESSION_BY_SUFFIX:
        suffix = Path(path.stem).suffix.lower()
    for format_name, suffixes in _SUFFIXES_BY_UNSUPPORTED_FORMAT.items():
        if suffix in suffixes.split():
            raise build_unsupported_format_error(format_name)
    return next((name for name, suffixes in _SUFFIXES_BY_FORMAT.items() if suffix in suffixes.split()), None)


def build_unsupported_format_error(format_name: str) -> InvalidDataError:
    return InvalidDataError(
        f"the {format_name} format is not supported. Expected CSV, a workbook, Parquet, Arrow, JSON or a NumPy file"
    )


def _is_parquet_directory(directory: Path) -> bool:
    """Return whether the files under `directory` are Parquet files, apart from metadata such as _SUCCESS."""
    suffixes = _SUFFIXES_BY_FORMAT["parquet"].split()
    has_parquet_file = False
    for _, subdirectory_names, file_names in directory.walk():
        subdirectory_names[:] = [name for name in subdirectory_names if not name.startswith((".", "_"))]
        for name in file_names:
            if not name.startswith((".", "_")):
                if Path(name).suffix.lower() not in suffixes and directory.suffix.lower() not in suffixes:
                    return False
                has_parquet_file = True
    return has_parquet_file
