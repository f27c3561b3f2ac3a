"""The ONNX equivalents of `CategoryEncoder` and `DateEncoder`. Each takes the name of a (row_count, 1) value."""

import unicodedata
from collections.abc import Iterator

import numpy as np

from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.features import column_encoders
from neurond_models.features.column_encoders import UNSEEN_LEVEL_CODE, CategoryEncoder, DateEncoder
from neurond_models.missing_values import TEXT_MISSING_MARKERS
from neurond_models.onnx.graph import ML_DOMAIN, OnnxGraph


def export_category(encoder: CategoryEncoder, graph: OnnxGraph, strings: str, *, is_one_hot: bool) -> str:
    """Return the name of the float64 level codes.

    ONNX has no portable operator that trims, folds or hashes text. The graph therefore lists the common spellings of
    each level, and lists a level that the version stores only as a hash as "#" and that hash.
    """
    codes: dict[str, float] = {}
    if is_one_hot:  # An embedding treats rare and unseen levels alike.
        codes |= {f"#{level_hash}": column_encoders.RARE_LEVEL_CODE for level_hash in encoder.rare_hashes or ()}
    for level in (*sorted(TEXT_MISSING_MARKERS), *encoder.levels):
        (code,) = encoder.encode_value(level)
        codes |= {text: code for text in _iterate_spellings(level) if encoder.encode_value(text) == (code,)}
    codes |= {name: float(code) for code, name in enumerate(encoder.level_names, start=1)}
    x = graph.add_node(
        "LabelEncoder",
        strings,
        domain=ML_DOMAIN,
        keys_strings=[text.encode(errors="replace") for text in codes],
        values_floats=list(codes.values()),
        default_float=UNSEEN_LEVEL_CODE,
    )
    return graph.add_cast(x, np.float64)


def find_hashed_columns(encoder: FeatureEncoder) -> list[str]:
    """Return the columns with a level whose text the graph lacks, and whose effect is unlike an unseen level's."""
    return [
        column.name
        for column in encoder.schema.column_encoders
        if isinstance(column, CategoryEncoder)
        and (column.hashed_levels or (column.rare_hashes and encoder.knots is None))
    ]


def export_date(encoder: DateEncoder, graph: OnnxGraph, unix_seconds: str) -> str:
    """Return the name of the float64 features of a date, which is given as float64 seconds since 1970."""

    def apply_operator(operator: str, x: str, operand: float) -> str:
        return graph.add_node(operator, x, graph.add_constant(np.array(operand, np.float64)))

    def compute_remainder(x: str, divisor: float) -> str:
        """Unlike that of the operator Mod, the result is not negative before 1970."""
        quotient = graph.add_node("Floor", apply_operator("Div", x, divisor))
        return graph.add_node("Sub", x, apply_operator("Mul", quotient, divisor))

    days = apply_operator("Div", unix_seconds, column_encoders.SECONDS_PER_DAY)
    day_index = graph.add_node("Floor", days)
    features = [days]
    if encoder.has_day_of_year:
        day_offset = apply_operator("Sub", day_index, encoder.year_start)
        features.append(compute_remainder(day_offset, column_encoders.DAYS_PER_YEAR))
    features.append(compute_remainder(apply_operator("Add", day_index, column_encoders.UNIX_EPOCH_WEEKDAY), 7))
    second_of_day = compute_remainder(unix_seconds, column_encoders.SECONDS_PER_DAY)
    features.append(apply_operator("Div", second_of_day, column_encoders.SECONDS_PER_HOUR))
    return graph.add_node("Concat", *features, axis=1)


def _iterate_spellings(level: str) -> Iterator[str]:
    yield from (level, f" {level}", f"{level} ", unicodedata.normalize("NFD", level))
    yield from (level.lower(), level.upper(), level.title(), level.capitalize())
    if level == "nan":
        yield "NaN"
    if level.removeprefix("-").isdecimal():
        yield f"{level}.0"
