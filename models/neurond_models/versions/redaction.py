"""Removes training values from a version that an earlier release stored, before it leaves the server.

Such a version lists rare category levels, evaluation rows and the extremes of the target, and its warnings may quote
cells. Its knots and input scaling are kept, because every prediction depends on them.
"""

import math

import msgspec
import numpy as np

from neurond_models import version_file
from neurond_models.data import Array
from neurond_models.features.column_encoders import MIN_ROWS_FOR_RARE_LEVELS, CategoryEncoder
from neurond_models.features.rounding import round_rare_range
from neurond_models.features.target import Target
from neurond_models.metrics.report_data import LEGACY_POINTS_KEY, ReportData
from neurond_models.results import Summary
from neurond_models.versions.loading import VersionMetadata, convert_format_errors, parse_version_file
from neurond_models.versions.version import Version

# The limits with which such versions were trained.
_MAX_ONE_HOT_LEVELS = 1000
_MAX_KNOT_COUNT_BELOW_200_ROWS = 17


def redact_version(version: Version) -> Version:
    """Return a version without training values that gives the same answers, or `version` if it has none.

    Only a prediction that is clipped to the target's range can differ. Raises DamagedVersionError for a corrupt file.
    """
    content = version.to_bytes()
    with convert_format_errors():
        tensors = version_file.read_tensors(content)
        metadata = VersionMetadata.from_tensors(tensors)
        has_levels = any(
            isinstance(encoder, CategoryEncoder) and not encoder.is_redacted
            for encoder in metadata.schema.column_encoders
        )
        has_points = LEGACY_POINTS_KEY in tensors
        has_quoted_cells = version_file.read_stored_summary(content).warnings != version.summary.warnings
        if not (has_levels or has_points or has_quoted_cells):
            return version

        parse_version_file(version.summary, content)  # The code below relies on a consistent file.
        if has_levels:
            metadata = _hash_levels(metadata, version.summary, tensors.get("encoder.knot_counts"))
        if has_points:
            tensors |= ReportData.from_tensors(tensors).to_tensors()
            actual_values, _ = tensors.pop(LEGACY_POINTS_KEY)
            if metadata.target:
                metadata.target = _round_target_range(metadata.target, actual_values)
    return Version(version_file.serialize_version(version.summary, tensors | metadata.to_tensors()), version.summary)


def _hash_levels(metadata: VersionMetadata, summary: Summary, knot_counts: Array | None) -> VersionMetadata:
    """Return `metadata` with hashes for all levels that may have had too few rows. It has no counts of them."""
    schema = metadata.schema
    are_levels_frequent = _has_only_frequent_levels(metadata, summary, knot_counts)
    column_encoders = tuple(
        encoder.hash_levels(len(encoder.levels) if are_levels_frequent else 0)
        if isinstance(encoder, CategoryEncoder) and not encoder.is_redacted
        else encoder
        for encoder in schema.column_encoders
    )
    return msgspec.structs.replace(metadata, schema=msgspec.structs.replace(schema, column_encoders=column_encoders))


def _has_only_frequent_levels(metadata: VersionMetadata, summary: Summary, knot_counts: Array | None) -> bool:
    """Return whether the encoders were certainly fitted on enough rows that no rare level got a code of its own."""
    for encoder in metadata.schema.column_encoders:
        if isinstance(encoder, CategoryEncoder) and encoder.rare_levels and len(encoder.levels) < _MAX_ONE_HOT_LEVELS:
            return True
    if knot_counts is not None and knot_counts.max() > _MAX_KNOT_COUNT_BELOW_200_ROWS:
        return True
    if summary.parent:
        return False  # The row count of the first training, which fitted the encoders, is not stored.

    validation_fraction = summary.spec.get_set_options().get("validation", 0)
    roles = {column.role for column in summary.columns}
    if validation_fraction and roles & {"time", "group"}:
        return False  # Equal times and whole groups are held out together, so any number of rows may have been.
    # Stratification may hold out 1 more row of each class.
    held_out_count = validation_fraction and math.ceil(summary.rows * validation_fraction) + len(summary.classes)
    return bool(summary.rows - held_out_count >= MIN_ROWS_FOR_RARE_LEVELS)


def _round_target_range(target: Target, actual_values: Array) -> Target:
    """Return `target` with a rounded range. `actual_values` is a sample of the first target columns."""
    values = np.full((len(actual_values), target.output_count), np.nan)
    values[:, : actual_values.shape[1]] = actual_values
    minimums, maximums = round_rare_range(np.array(target.minimums), np.array(target.maximums), values)
    return msgspec.structs.replace(target, minimums=tuple(minimums.tolist()), maximums=tuple(maximums.tolist()))
