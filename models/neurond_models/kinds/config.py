"""Configs: specs with all defaults resolved, so that no option is None unless None means "disabled"."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from neurond_models.encoding.dataset import DatasetOptions
from neurond_models.errors import InvalidSpecError
from neurond_models.specs import Encoding, IterativeSpec, Spec

DEFAULT_VALIDATION_FRACTION = 0.2


@dataclass(frozen=True, kw_only=True)
class Config:
    """A subclass has the same fields as its `spec_type`, which documents and validates them."""

    spec_type: ClassVar[type[Spec]]

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        """Return the config of a complete spec. Raises TypeError if an option is unset."""
        return cls(**spec.get_set_options())

    def to_spec(self) -> Spec:
        return self.spec_type(**vars(self))

    def apply_options(self, spec: Spec) -> Self:
        """Return a validated copy in which the options that are set in `spec` replace these values."""
        return self.from_spec(replace(self, **spec.get_set_options()).to_spec())

    def get_option(self, name: str) -> Any:
        return vars(self)[name]

    @property
    def dataset_options(self) -> DatasetOptions:
        return DatasetOptions()


@dataclass(frozen=True, kw_only=True)
class IterativeConfig(Config):
    epochs: int
    seed: int = 0
    encoding: Encoding = "standard"

    @property
    def dataset_options(self) -> DatasetOptions:
        return DatasetOptions(encoding=self.encoding, seed=self.seed)


@dataclass(frozen=True, kw_only=True)
class GradientConfig(IterativeConfig):
    batch_size: int
    learning_rate: float
    validation: float = DEFAULT_VALIDATION_FRACTION

    @property
    def member_count(self) -> int:
        return 1

    @property
    def dataset_options(self) -> DatasetOptions:
        return replace(super().dataset_options, validation_fraction=self.validation, member_count=self.member_count)


def reject_embedding(spec: IterativeSpec) -> None:
    if spec.encoding == "embedding":
        raise InvalidSpecError(
            f'encoding must be "standard" or "none" for the kind {spec.kind}; only mlp supports "embedding"'
        )
