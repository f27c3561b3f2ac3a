"""Passes the notes about the skipped parts of a file to the caller."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

from neurond_models.results import Answer, Evaluation, Forecast


def prepend_notes[Result: (Answer, Evaluation, Forecast)](result: Result, notes: Sequence[str]) -> Result:
    """Return `result` with `notes` before its warnings."""
    return replace(result, warnings=(*notes, *result.warnings)) if notes else result


def warn_notes(notes: Sequence[str]) -> None:
    """Issue each note as a UserWarning, for a result that has no field for them."""
    for note in notes:
        warnings.warn(note, stacklevel=2)
