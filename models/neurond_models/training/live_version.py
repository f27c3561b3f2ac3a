"""The live version of the model that is being trained, and how a new version differs from it for callers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from neurond_models.column_matching import find_columns
from neurond_models.errors import format_list
from neurond_models.results import ColumnInfo, Label, Summary
from neurond_models.specs import Spec
lazy from neurond_models.features.target import Target

_MAX_LISTED_NAMES = 100


@dataclass(frozen=True)
class LiveVersion:
    reference: str
    summary: Summary

    @property
    def has_decision_rule(self) -> bool:
        """Whether its spec records a positive class or a threshold."""
        return not self.summary.spec.get_set_options().keys().isdisjoint(("positive_class", "threshold"))

    def has_same_target(self, target: Target) -> bool:
        """Return whether the names and the classes of its target match those of `target`."""
        class_indices = target.find_class_indices(self.summary.classes)
        return (
            _are_same_names(_get_target_names(self.summary), target.names)
            and len(class_indices) == len(target.classes)
            and set(class_indices) == set(range(len(target.classes)))
        )

    def describe_differences(self, summary: Summary, requested_spec: Spec | None) -> tuple[str, ...]:
        """Return a warning for each difference in the inputs or outputs of the new version's `summary`."""
        differences = [
            *_compare_features(self.summary, summary),
            *_compare_targets(self.summary, summary),
            *_compare_decision_rules(self.summary, summary, requested_spec),
        ]
        return tuple(f"compared with the live version, {self.reference}, {difference}" for difference in differences)


def _compare_features(live: Summary, new: Summary) -> Iterator[str]:
    live_features = _get_features(live)
    new_features = _get_features(new)
    new_name_by_live_name = find_columns(new_features, live_features)
    matched_names = set(new_name_by_live_name.values())
    if added_names := [name for name in new_features if name not in matched_names]:
        yield f"predictions require new feature columns: {format_list(added_names, _MAX_LISTED_NAMES)}"
    if removed_names := [name for name in live_features if name not in new_name_by_live_name]:
        yield f"these columns are no longer features: {format_list(removed_names, _MAX_LISTED_NAMES)}"

    for live_name, new_name in new_name_by_live_name.items():
        live_type = _describe_type(live_features[live_name])
        new_type = _describe_type(new_features[new_name])
        if live_type != new_type:
            yield f"column {new_name!r} changed from {live_type} to {new_type}"

    accepts_arrays = all(column.type in ("number", "boolean") for column in new_features.values())
    if accepts_arrays and not (added_names or removed_names):
        pairs = zip(new_features, new_name_by_live_name.values(), strict=True)
        if moved_names := [name for name, previous_name in pairs if name != previous_name]:
            yield (
                "the order of these feature columns changed, which affects rows that are sent as an array: "
                f"{format_list(moved_names, _MAX_LISTED_NAMES)}"
            )


def _compare_targets(live: Summary, new: Summary) -> Iterator[str]:
    live_names = _get_target_names(live)
    new_names = _get_target_names(new)
    if not _are_same_names(live_names, new_names):
        yield f"the target changed from {format_list(live_names)} to {format_list(new_names)}"
    if live.task != new.task or not (live.spec.supervised or live.spec.kind == new.spec.kind):
        yield f"the task changed from {live.task or live.spec.kind} to {new.task or new.spec.kind}"
    elif live.classes:
        if added_classes := _subtract_classes(new.classes, live.classes):
            yield f"these classes were added: {format_list(added_classes, _MAX_LISTED_NAMES)}"
        if removed_classes := _subtract_classes(live.classes, new.classes):
            yield f"these classes were removed: {format_list(removed_classes, _MAX_LISTED_NAMES)}"


def _compare_decision_rules(live: Summary, new: Summary, requested_spec: Spec | None) -> Iterator[str]:
    """Yield the changes that the request did not ask for."""
    if not new.classes or live.classes != new.classes:
        return
    requested_options = requested_spec.get_set_options() if requested_spec else {}
    if live.positive_class != new.positive_class and "positive_class" not in requested_options:
        yield f"the positive class changed from {live.positive_class!r} to {new.positive_class!r}"

    new_options = new.spec.get_set_options()
    if "threshold" in requested_options or "threshold" in new_options or "class_weight" in new_options:
        return
    for name in ("threshold", "class_weight"):
        if name in live.spec.get_set_options():
            yield f"{name} is no longer set, which changes the predicted labels"


def _get_features(summary: Summary) -> dict[str, ColumnInfo]:
    return {column.name: column for column in summary.columns if column.role == "feature"}


def _get_target_names(summary: Summary) -> list[str]:
    return [column.name for column in summary.columns if column.role == "target"]


def _are_same_names(live_names: Sequence[str], new_names: Sequence[str]) -> bool:
    """Return whether the column names match, in the same order."""
    return len(live_names) == len(new_names) and list(find_columns(new_names, live_names).values()) == list(new_names)


def _describe_type(column: ColumnInfo) -> str:
    if column.sparse_column_count:
        return f"{column.sparse_column_count:,} sparse columns"
    if not column.shape:
        return column.type
    return f"images of shape {column.shape} and value range {column.shades}"


def _subtract_classes(classes: Sequence[Label], other_classes: Sequence[Label]) -> list[Label]:
    """Return the `classes` that are not in `other_classes`. Callers compare labels exactly, so "Yes" is not "yes"."""
    excluded_classes = set(other_classes)
    return [label for label in classes if label not in excluded_classes]
