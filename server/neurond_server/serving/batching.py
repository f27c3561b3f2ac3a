"""Predicts several calls to one version as one batch. Each caller gets only its own warnings and error."""

import itertools
from collections.abc import Sequence

import numpy as np

from neurond.protocol.answer_merging import merge_answers
from neurond_models.data import Data, count_rows, take_rows
from neurond_models.errors import InvalidDataError, NeurondError
from neurond_models.results import Answer
from neurond_server.serving.executor import predict_many
from neurond_server.serving.version_cache import LoadedVersion

type Outcome = Answer | NeurondError


class CallRows:
    """The rows of one call. If `part_sizes` is not empty, they are from several callers, with that many rows each."""

    __slots__ = ("data", "part_sizes", "row_count")

    def __init__(self, data: Data, part_sizes: Sequence[int]) -> None:
        self.data = data
        self.part_sizes = part_sizes
        self.row_count = count_rows(data)
        if part_sizes and (0 in part_sizes or sum(part_sizes) != self.row_count):
            raise InvalidDataError(
                f"parts must each be at least 1 and sum to the row count, {self.row_count}; "
                f"their minimum is {min(part_sizes)} and their sum is {sum(part_sizes)}"
            )

    def split_by_part(self) -> list[Data]:
        offsets = itertools.accumulate(self.part_sizes, initial=0)
        return [take_rows(self.data, slice(start, stop)) for start, stop in itertools.pairwise(offsets)]

    def to_inputs(self) -> list[Data]:
        """Return the inputs to predict: 1 per part, unless the parts can stay concatenated.

        Concatenation does not change the meaning of an array's rows. It can for records, whose keys and types vary.
        """
        if self.part_sizes and not isinstance(self.data, np.ndarray):
            return self.split_by_part()
        return [self.data]


def predict_batch(
    loaded: LoadedVersion, calls: Sequence[CallRows], strict: bool, interval: float | None
) -> list[Outcome | list[Outcome]]:
    """Return 1 outcome per call, or a list with 1 outcome per part if any part has a warning or an error."""
    inputs_by_call = [call.to_inputs() for call in calls]
    outcomes = predict_many(loaded, [data for inputs in inputs_by_call for data in inputs], strict, interval)
    results: list[Outcome | list[Outcome]] = []
    start = 0
    for call, inputs in zip(calls, inputs_by_call, strict=True):
        stop = start + len(inputs)
        if call.part_sizes:
            results.append(_merge_part_outcomes(loaded, call, outcomes[start:stop], strict, interval))
        else:
            results.append(outcomes[start])
        start = stop
    return results


def _merge_part_outcomes(
    loaded: LoadedVersion, call: CallRows, outcomes: list[Outcome], strict: bool, interval: float | None
) -> Outcome | list[Outcome]:
    clean_answers = [outcome for outcome in outcomes if isinstance(outcome, Answer) and not outcome.warnings]
    if len(clean_answers) == len(outcomes):
        return clean_answers[0] if len(clean_answers) == 1 else merge_answers(clean_answers)
    if len(outcomes) == len(call.part_sizes):
        return outcomes
    # The parts were predicted as one array. Predict them separately, to attribute the warning or error to its part.
    if isinstance(outcomes[0], Answer):  # The metrics already include these rows.
        return loaded.version.predict_many(call.split_by_part(), strict, interval)
    return predict_many(loaded, call.split_by_part(), strict, interval)
