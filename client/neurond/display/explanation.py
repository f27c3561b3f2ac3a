"""The sections that describe an `Explanation`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any

from neurond.display.formatting import Section, format_cell, format_count, format_label
from neurond.results import Model
from neurond_models.results import Answer, Explanation
from neurond_models.specs import BP, MLP


@dataclass(frozen=True)
class _ExplainedOutput:
    """The wording for one row: its prediction, the quantity that is explained, and the meaning of each sign."""

    prediction: str
    quantity: str
    positive_effect: str
    negative_effect: str

    def describe_effect(self, contribution: float) -> str:
        if contribution > 0:
            return self.positive_effect
        if contribution < 0:
            return self.negative_effect
        return "none"


def build_importance_section(explanation: Explanation, max_columns: int | None) -> Section:
    """Return a table of the columns by decreasing permutation importance."""
    assert explanation.importance is not None
    rows = sorted(zip(explanation.columns, explanation.importance.tolist(), strict=True), key=lambda row: -row[1])
    description = ["The increase in the model's loss when the column is shuffled. Higher means more important."]
    return Section("Permutation feature importance", ("column", "importance"), rows[:max_columns], description)


def build_attribution_sections(
    model: Model, explanation: Explanation, answer: Answer, max_columns: int
) -> Iterator[Section]:
    """Yield a section for each row, with its prediction and its `max_columns` largest contributions.

    A row with text has a second section, for its words. `answer` holds the predictions of `model` for these rows.
    """
    assert explanation.explained is not None
    assert explanation.outputs is not None
    assert explanation.base is not None
    assert explanation.attributions is not None
    target_names = [column.name for column in model.columns if column.role == "target"]
    words_by_row = {row_index: list(words) for row_index, words in groupby(explanation.words, attrgetter("row_index"))}

    for row_index, explained in enumerate(explanation.explained.tolist()):
        if model.task == "regression":
            output = _describe_regression_output(answer, row_index, target_names, explained)
        elif len(target_names) > 1:
            output = _describe_multilabel_output(model, answer, row_index, target_names, explained)
        else:
            output = _describe_class_output(model, answer, row_index, explained)

        row_value = format_cell(float(explanation.outputs[row_index]))
        base_value = format_cell(float(explanation.base[row_index]))
        description = [
            f"{output.quantity}: {row_value} for this row, {base_value} for a typical row.",
            "The contributions add up to the difference.",
        ]
        contributions = _rank_contributions(
            explanation.columns, explanation.attributions[row_index].tolist(), max_columns
        )
        rows = [(name, contribution, output.describe_effect(contribution)) for name, contribution in contributions]
        title = f"Row {row_index + 1}: predicted {output.prediction}"
        yield Section(title, ("column", "contribution", "effect"), rows, description)
        if words := words_by_row.get(row_index):
            word_rows = [
                (word.word, word.column, word.attribution, output.describe_effect(word.attribution))
                for word in words[:max_columns]
            ]
            yield Section(f"Row {row_index + 1}: words", ("word", "column", "contribution", "effect"), word_rows)


def _rank_contributions(
    column_names: Sequence[str], contributions: Sequence[float], max_columns: int
) -> list[tuple[str, float]]:
    """Return the `max_columns` largest contributions by magnitude, followed by the sum of the others."""
    ranked = sorted(zip(column_names, contributions, strict=True), key=lambda pair: -abs(pair[1]))
    remaining = [contribution for _, contribution in ranked[max_columns:]]
    if not remaining:
        return ranked
    return [*ranked[:max_columns], (f"({format_count(len(remaining), 'other column')})", sum(remaining))]


def _describe_regression_output(
    answer: Answer, row_index: int, target_names: list[str], target_name: str
) -> _ExplainedOutput:
    value = _get_target_prediction(answer, row_index, target_names, target_name)
    return _ExplainedOutput(
        prediction=f"{target_name} = {format_cell(value)}",
        # Not "prediction": that is clipped to the training range by some networks, and this value is not.
        quantity=f"Network output, in units of {target_name}",
        positive_effect="raises the prediction",
        negative_effect="lowers the prediction",
    )


def _describe_multilabel_output(
    model: Model, answer: Answer, row_index: int, target_names: list[str], target_name: str
) -> _ExplainedOutput:
    value = _get_target_prediction(answer, row_index, target_names, target_name)
    negative_class, positive_class = map(format_label, model.classes)
    unit = "Log-odds" if isinstance(model.spec, MLP | BP) else "Score"
    return _ExplainedOutput(
        prediction=f"{target_name} = {format_label(value)}",
        quantity=f"{unit} of {target_name} = {positive_class}",
        positive_effect=f"toward {positive_class}",
        negative_effect=f"toward {negative_class}",
    )


def _describe_class_output(model: Model, answer: Answer, row_index: int, explained_class: Any) -> _ExplainedOutput:
    predicted_class = answer.values.item(row_index)
    prediction = format_label(predicted_class)
    if answer.probabilities is not None:
        probability = answer.probabilities.item(row_index, model.classes.index(predicted_class))
        prediction += f" (probability {probability:.4f})"

    # With 2 classes the positive one is explained, whichever is predicted. With more, the predicted class is.
    class_name = format_label(explained_class)
    is_binary = len(model.classes) == 2
    other_class = next(label for label in model.classes if label != explained_class)
    # BP normalizes the sigmoids of 3 or more classes, so a unit's input is then not the log-odds of its class.
    is_log_odds = isinstance(model.spec, MLP) or (isinstance(model.spec, BP) and is_binary)
    return _ExplainedOutput(
        prediction=prediction,
        quantity=f"Log-odds of {class_name}" if is_log_odds else f"Score of {class_name}",
        positive_effect=f"toward {class_name}",
        negative_effect=f"toward {format_label(other_class)}" if is_binary else f"away from {class_name}",
    )


def _get_target_prediction(answer: Answer, row_index: int, target_names: list[str], target_name: str) -> Any:
    if answer.values.ndim == 1:
        return answer.values.item(row_index)
    return answer.values.item(row_index, target_names.index(target_name))
