"""The sections that describe an `Evaluation`."""

from neurond.display.formatting import Section, format_count, format_label
from neurond.display.summary import build_metrics_section
from neurond_models.results import Evaluation

_MAX_CONFUSION_MATRIX_CLASSES = 30


def build_evaluation_sections(model_name: str, evaluation: Evaluation) -> list[Section]:
    """Return the metrics and, for a classifier, the per-class precision and recall and the confusion matrix."""
    title = f"Metrics of {model_name}:{evaluation.version}"
    measured_on = format_count(evaluation.rows, "row")
    sections = [
        build_metrics_section(title, measured_on, evaluation.metrics, evaluation.baseline, evaluation.positive_class)
    ]
    if evaluation.classes is None or evaluation.precision is None or evaluation.recall is None:
        return sections

    class_names = [format_label(label) for label in evaluation.classes.tolist()]
    class_rows = list(zip(class_names, evaluation.precision.tolist(), evaluation.recall.tolist(), strict=True))
    sections.append(Section("Metrics by class", ("class", "precision", "recall"), class_rows))

    if evaluation.confusion is not None and len(class_names) <= _MAX_CONFUSION_MATRIX_CLASSES:
        count_rows = [(name, *counts) for name, counts in zip(class_names, evaluation.confusion.tolist(), strict=True)]
        sections.append(Section("Confusion matrix", ("actual \\ predicted", *class_names), count_rows))
    return sections
