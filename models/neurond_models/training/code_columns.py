"""Gives the type "category" to the integer features that hold codes, for a network that embeds categories."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from neurond_models.features.integer_codes import CodeDetector
from neurond_models.features.role_assignment import match_declared_types
from neurond_models.results import ColumnInfo
from neurond_models.specs import MLP, Spec
from neurond_models.training.request import TrainingRequest
from neurond_models.training.source_data import SourceData


def convert_code_columns(request: TrainingRequest, spec: Spec, source: SourceData) -> SourceData:
    """Return `source` with the new types, and a note for each. The columns of an array keep their types."""
    rows = source.rows
    labeled = source.labeled
    has_embeddings = type(spec) is MLP and spec.encoding in (None, "embedding") and not request.weights
    if not has_embeddings or isinstance(request.data, np.ndarray) or not isinstance(rows, Mapping):
        return source
    assert labeled.y_true is not None
    group_ids = source.original_indices if labeled.group_ids is None else labeled.group_ids[labeled.row_indices]
    detector = CodeDetector(labeled.y_true, labeled.row_indices, group_ids)
    declared_types = match_declared_types(rows, source.roles)
    names = [
        info.name
        for info in source.columns
        if (info.role, info.type, info.unit) == ("feature", "number", "")
        and info.name not in declared_types
        and detector.has_codes(info.name, rows[info.name])
    ]
    if not names:
        return source
    notes = tuple(
        f"the integers in column {name!r} were treated as categories, because close values have unrelated targets; "
        'set its type to "number" to override this'
        for name in names
    )
    return replace(
        source,
        columns=[
            ColumnInfo(info.name, "category", "feature") if info.name in names else info for info in source.columns
        ],
        labeled=replace(labeled, notes=labeled.notes + notes),
    )
