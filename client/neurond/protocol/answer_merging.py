"""Combines the answers for chunks of rows, and converts a chunk's row indices to those of the complete input."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from neurond_models.cell_issues import merge_cell_issues
from neurond_models.errors import InvalidDataError
from neurond_models.results import Answer

_PER_ROW_FIELDS = ("values", "probabilities", "scores", "codes", "lower", "upper")


def merge_answers(answers: list[Answer]) -> Answer:
    """Return the concatenation of one version's answers. The row indices of their cell issues are not shifted."""
    first_answer = answers[0]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(answer, name) for answer in answers])
        for name in _PER_ROW_FIELDS
        if getattr(first_answer, name) is not None
    }
    merged_answer = Answer(
        **arrays, classes=first_answer.classes, version=first_answer.version, columns=first_answer.columns
    )
    merged_answer.set_cell_issues(merge_cell_issues(answer.cell_issues for answer in answers))
    return merged_answer


@contextmanager
def shift_error_rows(row_offset: int) -> Iterator[None]:
    """Add `row_offset` to the row indices of an `InvalidDataError` that the block raises."""
    try:
        yield
    except InvalidDataError as error:
        raise error.shift_rows(row_offset) from None


def shift_answer_rows(answer: Answer, row_offset: int) -> Answer:
    """Add `row_offset` to the row indices in the cell issues and warnings of `answer`, in place, and return it."""
    if answer.cell_issues is not None:
        answer.set_cell_issues(answer.cell_issues.shift_rows(row_offset))
    return answer
