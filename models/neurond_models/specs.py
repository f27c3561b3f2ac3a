"""The kinds of network and their hyperparameters.

An option left at None gets a default, which may depend on the data. The version's summary records the value used.
"""

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from functools import cache
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, get_args, get_origin

from neurond_models.errors import InvalidSpecError
from neurond_models.limits import MAX_HORIZON

type Label = bool | int | float | str
Task = Literal["classification", "regression"]
Activation = Literal["sigmoid", "tanh", "relu", "silu"]
Encoding = Literal["none", "standard", "embedding"]
Schedule = Literal["constant", "warmup", "linear", "cosine"]


@dataclass(frozen=True)
class Range:
    """The numbers that an option accepts.

    Attributes:
        minimum: The inclusive lower bound.
        maximum: The inclusive upper bound.
        description: The range as text that follows "a number", such as "from 1 to 64".
    """

    minimum: float
    maximum: float
    description: str

    @classmethod
    def from_bounds(cls, minimum: float, maximum: float) -> Range:
        return cls(minimum, maximum, f"from {minimum} to {maximum}")

    def __contains__(self, number: float) -> bool:
        return self.minimum <= number <= self.maximum


_POSITIVE = Range(math.ulp(0), 1e30, "greater than 0")
_NON_NEGATIVE = Range(0, 1e30, "greater than or equal to 0")
_FRACTION = Range(0, math.nextafter(1, 0), "from 0 (inclusive) to 1 (exclusive)")
_UNIT_COUNT = Range.from_bounds(1, 1_000_000)
_MEMBER_COUNT = Range.from_bounds(1, 64)


def define_option(help_text: str, valid_range: Range | None = None) -> Any:
    """Return a dataclass field that defaults to None. `help_text` is shown by `--help`."""
    return field(default=None, metadata={"help": help_text, "range": valid_range})


@dataclass(frozen=True, kw_only=True, repr=False)
class Spec:
    """The base class of specs, which say what to train. Each class in `KINDS` is a kind of network.

    Attributes:
        kind: The name of the kind, as passed to `--kind`. A class attribute.
        supervised: Whether the kind trains on labeled rows. A class attribute.
    """

    kind: ClassVar[str]
    supervised: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for option_field in fields(self):
            value = getattr(self, option_field.name)
            if value is not None:
                object.__setattr__(self, option_field.name, _validate_option(option_field, value))

    def get_set_options(self) -> dict[str, Any]:
        """Return the options that are not None, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_set_options().items())
        return f"{type(self).__name__}({arguments})"


@dataclass(frozen=True, kw_only=True, repr=False)
class IterativeSpec(Spec):
    """The options of every kind that trains in epochs.

    Attributes:
        epochs: Maximum number of epochs (passes over the training rows).
        seed: Random seed.
        encoding: Preprocessing of numeric features: none, standardization or learned embeddings.
    """

    epochs: int | None = define_option(
        "Maximum number of epochs (passes over the training rows).", Range.from_bounds(1, 10_000_000)
    )
    seed: int | None = define_option("Random seed.", Range.from_bounds(0, 2**32 - 1))
    encoding: Encoding | None = define_option(
        "Preprocessing of numeric features: none, standardization or learned embeddings."
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class GradientSpec(IterativeSpec):
    """The options of every kind that trains by mini-batch gradient descent, in addition to those inherited.

    Attributes:
        batch_size: Number of rows in each mini-batch.
        learning_rate: Learning rate (step size) of the weight updates.
        validation: Fraction of the rows held out for validation; 0 for none.
    """

    batch_size: int | None = define_option("Number of rows in each mini-batch.", Range.from_bounds(1, 2**31 - 1))
    learning_rate: float | None = define_option("Learning rate (step size) of the weight updates.", _POSITIVE)
    validation: float | None = define_option("Fraction of the rows held out for validation; 0 for none.", _FRACTION)


@dataclass(frozen=True, kw_only=True, repr=False)
class Perceptron(GradientSpec):
    """Rosenblatt's perceptron, a linear classifier for 2 or more classes.

    Attributes:
        epochs: Maximum number of epochs (passes over the training rows). From 1 to 10,000,000. The default depends on
            the data.
        seed: Random seed. From 0 to 4,294,967,295. Default 0.
        encoding: Preprocessing of numeric features: "none" or "standard". Default "standard".
        batch_size: Number of rows in each mini-batch. From 1 to 2,147,483,647. The default depends on the data.
        learning_rate: Learning rate (step size) of the weight updates. Greater than 0 and at most 1. Default 1.
        validation: Fraction of the rows held out for validation; 0 for none. From 0 (inclusive) to 1 (exclusive). With
            fewer than 30 rows, none are held out. Default 0.2.
    """

    kind = "perceptron"

    learning_rate: float | None = define_option(
        "Learning rate (step size) of the weight updates.", Range(math.ulp(0), 1, "greater than 0 and at most 1")
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class Adaline(GradientSpec):
    """Widrow and Hoff's ADALINE, a linear classifier or regressor that converges to the least-squares solution.

    Attributes:
        epochs: Maximum number of epochs (passes over the training rows). From 1 to 10,000,000. The default depends on
            the data.
        seed: Random seed. From 0 to 4,294,967,295. Default 0.
        encoding: Preprocessing of numeric features: "none" or "standard". Default "standard".
        batch_size: Number of rows in each mini-batch. From 1 to 2,147,483,647. Default 64.
        learning_rate: Learning rate (step size) of the weight updates. Greater than 0. The default is half of the
            largest stable learning rate.
        validation: Fraction of the rows held out for validation; 0 for none. From 0 (inclusive) to 1 (exclusive). With
            fewer than 30 rows, none are held out. Default 0.2.
        task: Whether to train for classification or regression. "classification" or "regression". By default it is
            inferred from the target.
    """

    kind = "adaline"

    task: Task | None = define_option("Whether to train for classification or regression.")


@dataclass(frozen=True, kw_only=True, repr=False)
class HiddenLayerSpec(GradientSpec):
    """The options of every feedforward kind with hidden layers, in addition to those inherited.

    Attributes:
        hidden: Number of units in each hidden layer.
        momentum: Momentum coefficient, which is also Adam's beta1.
    """

    hidden: tuple[int, ...] | None = define_option("Number of units in each hidden layer.", _UNIT_COUNT)
    momentum: float | None = define_option("Momentum coefficient, which is also Adam's beta1.", _FRACTION)


@dataclass(frozen=True, kw_only=True, repr=False)
class BP(HiddenLayerSpec):
    """The classic backpropagation network: sigmoid units trained on squared error.

    Attributes:
        epochs: Maximum number of epochs (passes over the training rows). From 1 to 10,000,000. The default depends on
            the data.
        seed: Random seed. From 0 to 4,294,967,295. Default 0.
        encoding: Preprocessing of numeric features: "none" or "standard". Default "standard".
        batch_size: Number of rows in each mini-batch. From 1 to 2,147,483,647. The default depends on the data. A
            smaller value also changes the optimizer's defaults, so that an epoch has the same effect.
        learning_rate: Learning rate (step size) of the weight updates. Greater than 0. The default depends on the layer
            sizes with "sgd", and is 0.1 with "rprop" and 1 with "lm".
        validation: Fraction of the rows held out for validation; 0 for none. From 0 (inclusive) to 1 (exclusive). With
            fewer than 30 rows, none are held out. Default 0.2.
        hidden: Number of units in each hidden layer. Each from 1 to 1,000,000; () means no hidden layer. The default is
            1 layer of 16 or 64 units, depending on the column count.
        momentum: Momentum coefficient. From 0 (inclusive) to 1 (exclusive). Only for the optimizer "sgd". Default 0.9.
        task: Whether to train for classification or regression. "classification" or "regression". By default it is
            inferred from the target.
        optimizer: Optimization algorithm. "sgd", or a full-batch algorithm: "rprop", or "lm" (Levenberg-Marquardt, for
            at most 2,000 parameters). Default "sgd".
        target_error: Stop when the mean squared error on the training rows reaches this value. In the target's units;
            greater than 0. By default there is no such limit.
    """

    kind = "bp"

    task: Task | None = define_option("Whether to train for classification or regression.")
    optimizer: Literal["sgd", "rprop", "lm"] | None = define_option("Optimization algorithm.")
    target_error: float | None = define_option(
        "Stop when the mean squared error on the training rows reaches this value.", _POSITIVE
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class OptimizerSpec(HiddenLayerSpec):
    """The options of every kind with a configurable optimizer and regularization, in addition to those inherited.

    Attributes:
        activation: Activation function of the hidden layers.
        optimizer: Optimization algorithm.
        schedule: Learning rate schedule.
        dropout: Dropout rate: the fraction of hidden units set to 0 in each training step.
        weight_decay: Weight decay: each step shrinks the weights by this value times the learning rate.
        averaging: Use a running average of the weights instead of the final weights.
        early_stopping: Stop early when the validation loss stops improving, and restore the best weights.
    """

    activation: Activation | None = define_option("Activation function of the hidden layers.")
    optimizer: Literal["sgd", "momentum", "adam", "adamw", "muon"] | None = define_option("Optimization algorithm.")
    schedule: Schedule | None = define_option("Learning rate schedule.")
    dropout: float | None = define_option(
        "Dropout rate: the fraction of hidden units set to 0 in each training step.", _FRACTION
    )
    weight_decay: float | None = define_option(
        "Weight decay: each step shrinks the weights by this value times the learning rate.", _NON_NEGATIVE
    )
    averaging: bool | None = define_option("Use a running average of the weights instead of the final weights.")
    early_stopping: bool | None = define_option(
        "Stop early when the validation loss stops improving, and restore the best weights."
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class MLP(OptimizerSpec):
    """A multilayer perceptron for classification and regression. It is the default kind, except for images.

    For a sparse matrix it has other defaults, which the guide docs/guides/integrations.md lists.

    Attributes:
        epochs: Maximum number of epochs (passes over the training rows). From 1 to 10,000,000. The default depends on
            the data.
        seed: Random seed. From 0 to 4,294,967,295. Default 0.
        encoding: Preprocessing of numeric features: "none", "standard" or "embedding". Default "embedding" for tables,
            and "standard" for images and for more than about 300 numeric columns.
        batch_size: Number of rows in each mini-batch. From 1 to 2,147,483,647. The default depends on the data. A
            smaller value also changes the optimizer's defaults, so that an epoch has the same effect.
        learning_rate: Learning rate (step size) of the weight updates. Greater than 0. The default is 0.004 or, with
            embeddings, 0.0225 for classification and 0.015 for regression with "muon", and 0.015 and 0.005 with "adam"
            or "adamw". It is 0.05 with "sgd", and 0.01 with "momentum" or for a wide table with "muon".
        validation: Fraction of the rows held out for validation; 0 for none. From 0 (inclusive) to 1 (exclusive). With
            fewer than 30 rows, none are held out. Default 0.1 for 1 member, otherwise 1 / max(members, 4).
        hidden: Number of units in each hidden layer. Each from 1 to 1,000,000; () means no hidden layer. The default is
            3 layers of 32 to 64 with embeddings and "muon"; (64, 64) with embeddings and another optimizer, or for a
            wide table with "muon"; otherwise (256, 128).
        momentum: Momentum coefficient, which is also Adam's beta1. From 0 (inclusive) to 1 (exclusive). Default 0.9, or
            0 with the optimizer "sgd".
        activation: Activation function of the hidden layers. "sigmoid", "tanh", "relu" or "silu". Default "relu", or
            "silu" with embeddings and an optimizer other than "muon".
        optimizer: Optimization algorithm. "sgd", "momentum", "adam", "adamw", or "muon", which is Muon for the hidden
            dense layers and AdamW for all other parameters. The default is "momentum" if `momentum` is greater than 0;
            else "muon" for most tables, unless `hidden` or `batch_size` would make it slow; else "adamw".
        schedule: Learning rate schedule. "constant"; "warmup", which is constant after a warmup over the first 5% of
            steps (at most 500); or "linear" or "cosine", which decay to 0 after the same warmup. Default "warmup" with
            embeddings, otherwise "cosine".
        dropout: Dropout rate: the fraction of hidden units set to 0 in each training step. From 0 (inclusive) to 1
            (exclusive). Default 0.1 for 2 classes with embeddings, 0.2 for the classes of a wide table with "muon",
            otherwise 0.
        weight_decay: Weight decay: each step shrinks the weights by this value times the learning rate. 0 or greater.
            With "adamw" or "muon" the default is 0.05 or, with embeddings, 0.15 for classification and 0.03 for
            regression (0.015 with "muon"). Otherwise it is 0.
        averaging: Use a running average of the weights instead of the final weights. Default True with embeddings,
            otherwise False.
        early_stopping: Stop early when the validation loss stops improving, and restore the best weights. Default True.
        task: Whether to train for classification or regression. "classification" or "regression". By default it is
            inferred from the target.
        members: Number of networks in the ensemble. From 1 to 64. Default 8 with embeddings, but 4 above 30,000
            category levels and 2 above 60,000; 4 for a wide table with "muon"; otherwise 1.
        class_weight: Weight of each class in the loss, or "balanced" for inverse class frequencies. A mapping of labels
            to weights greater than 0. Probabilities stay calibrated. By default all classes have the same weight.
        threshold: Decision threshold on the probability of the positive class, or "f1" to maximize the F1 score. From
            0 to 1. The default is the live version's threshold if it has the same target and classes. Otherwise, or
            with "default", it is 0.5, adjusted for `class_weight`.
        positive_class: The one of 2 classes that the threshold, F1 and average precision refer to. A numeric
            `threshold` requires it, unless the positive class is the second in sorted order. The default is the live
            version's if it has the same target and classes; else 1, true or yes; else the rarer class.
        embedding_rate: Learning rate of the embeddings, as a multiple of `learning_rate`. Greater than 0. A small value
            keeps the embedding of a number nearly linear. Only for the encoding "embedding". Default 5.
    """

    kind = "mlp"

    task: Task | None = define_option("Whether to train for classification or regression.")
    members: int | None = define_option("Number of networks in the ensemble.", _MEMBER_COUNT)
    class_weight: Literal["balanced"] | Mapping[Any, float] | None = define_option(
        'Weight of each class in the loss, or "balanced" for inverse class frequencies.', _POSITIVE
    )
    threshold: float | Literal["f1", "default"] | None = define_option(
        'Decision threshold on the probability of the positive class; "f1" to maximize the F1 score; or "default" '
        "to not inherit the live version's threshold.",
        Range.from_bounds(0, 1),
    )
    positive_class: Label | None = define_option(
        "The one of 2 classes that the threshold, F1 and average precision refer to."
    )
    embedding_rate: float | None = define_option(
        "Learning rate of the embeddings, as a multiple of `learning_rate`.", _POSITIVE
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class CNN(MLP):
    """A convolutional network, for arrays of shape (rows, height, width) or (rows, height, width, channels).

    Each stage is a convolution with "same" padding, a ReLU and 2x2 max pooling. Dense layers follow.

    Attributes:
        epochs: Maximum number of epochs (passes over the training rows). From 1 to 10,000,000. The default depends on
            the data.
        seed: Random seed. From 0 to 4,294,967,295. Default 0.
        encoding: Preprocessing of numeric features: "none", or "standard" to standardize each channel. Default
            "standard".
        batch_size: Number of rows in each mini-batch. From 1 to 2,147,483,647. Default 32, or 64 with 3,000 rows or
            more. A smaller value also changes the optimizer's defaults, so that an epoch has the same effect.
        learning_rate: Learning rate (step size) of the weight updates. Greater than 0. With "adam", "adamw" or "muon"
            the default is 0.004. It is 0.05 with "sgd" and 0.01 with "momentum".
        validation: Fraction of the rows held out for validation; 0 for none. From 0 (inclusive) to 1 (exclusive). With
            fewer than 30 rows, none are held out. The default is 0.1, up to 3,000 rows, for 1 member; otherwise 1 /
            max(members, 4).
        hidden: Number of units in each hidden dense layer. Each from 1 to 1,000,000; () means no hidden layer. Default
            (128,).
        momentum: Momentum coefficient, which is also Adam's beta1. From 0 (inclusive) to 1 (exclusive). Default 0.9, or
            0 with the optimizer "sgd".
        activation: Activation function of the hidden dense layers. "sigmoid", "tanh", "relu" or "silu". Default "relu".
        optimizer: Optimization algorithm. "sgd", "momentum", "adam", "adamw", or "muon", which is Muon for the hidden
            dense layers and AdamW for all other parameters. Default "adamw", or "momentum" if `momentum` is greater
            than 0.
        schedule: Learning rate schedule. "constant"; "warmup", which is constant after a warmup over the first 5% of
            steps (at most 500); or "linear" or "cosine", which decay to 0 after the same warmup. Default "cosine".
        dropout: Dropout rate: the fraction of the dense layers' inputs set to 0 in each training step. From 0
            (inclusive) to 1 (exclusive). Default 0.2.
        weight_decay: Weight decay: each step shrinks the weights by this value times the learning rate. 0 or greater.
            Default 0.05 with "adamw" or "muon", otherwise 0.
        averaging: Use a running average of the weights instead of the final weights. Default False.
        early_stopping: Stop early when the validation loss stops improving, and restore the best weights. Default
            False.
        task: Whether to train for classification or regression. "classification" or "regression". By default it is
            inferred from the target.
        members: Number of networks in the ensemble. From 1 to 64. Default 1.
        class_weight: Weight of each class in the loss, or "balanced" for inverse class frequencies. A mapping of labels
            to weights greater than 0. Probabilities stay calibrated. By default all classes have the same weight.
        threshold: Decision threshold on the probability of the positive class, or "f1" to maximize the F1 score. From
            0 to 1. The default is the live version's threshold if it has the same target and classes. Otherwise, or
            with "default", it is 0.5, adjusted for `class_weight`.
        positive_class: The one of 2 classes that the threshold, F1 and average precision refer to. A numeric
            `threshold` requires it, unless the positive class is the second in sorted order. The default is the live
            version's if it has the same target and classes; else 1, true or yes; else the rarer class.
        embedding_rate: Learning rate of the embeddings, as a multiple of `learning_rate`. Greater than 0. Only for an
            MLP, because a CNN has no embeddings. By default it is unset.
        channels: Number of filters in each convolution and pooling stage. Each from 1 to 1,024. By default, stages are
            added until the image is at most 8 pixels on each side.
        kernel_size: Height and width of each convolution kernel, in pixels. From 1 to 15. Default 3.
        shift: Data augmentation: maximum random translation of each training image, in pixels. From 0 to 1,000, and
            less than the image size. The default is 1/20 of the shorter side, rounded down.
    """

    kind = "cnn"

    channels: tuple[int, ...] | None = define_option(
        "Number of filters in each convolution and pooling stage.", Range.from_bounds(1, 1024)
    )
    kernel_size: int | None = define_option(
        "Height and width of each convolution kernel, in pixels.", Range.from_bounds(1, 15)
    )
    shift: int | None = define_option(
        "Data augmentation: maximum random translation of each training image, in pixels.", Range.from_bounds(0, 1000)
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class Autoencoder(OptimizerSpec):
    """An autoencoder, for dimensionality reduction and anomaly detection. It takes no target.

    Attributes:
        epochs: Maximum number of epochs (passes over the training rows). From 1 to 10,000,000. The default depends on
            the data.
        seed: Random seed. From 0 to 4,294,967,295. Default 0.
        encoding: Preprocessing of numeric features: "none" or "standard". Default "standard".
        batch_size: Number of rows in each mini-batch. From 1 to 2,147,483,647. Default 32, or 128 with 30,000 rows or
            more. A smaller value also changes the optimizer's defaults, so that an epoch has the same effect.
        learning_rate: Learning rate (step size) of the weight updates. Greater than 0. With "adam", "adamw" or "muon"
            the default is 0.002; otherwise it depends on the column count.
        validation: Fraction of the rows held out for validation; 0 for none. From 0 (inclusive) to 1 (exclusive). With
            fewer than 30 rows, none are held out. Default 0.1.
        hidden: Number of units in each hidden layer of the encoder, which the decoder mirrors. Each from 1 to
            1,000,000; () means no hidden layer. The default is 1 layer whose size depends on the column count.
        momentum: Momentum coefficient, which is also Adam's beta1. From 0 (inclusive) to 1 (exclusive). Default 0.9, or
            0 with the optimizer "sgd".
        activation: Activation function of the hidden layers. "sigmoid", "tanh", "relu" or "silu". Default "relu".
        optimizer: Optimization algorithm. "sgd", "momentum", "adam", "adamw", or "muon", which is Muon for the hidden
            dense layers and AdamW for all other parameters. Default "adamw", or "momentum" if `momentum` is greater
            than 0.
        schedule: Learning rate schedule. "constant"; "warmup", which is constant after a warmup over the first 5% of
            steps (at most 500); or "linear" or "cosine", which decay to 0 after the same warmup. Default "cosine".
        dropout: Dropout rate: the fraction of hidden units set to 0 in each training step. From 0 (inclusive) to 1
            (exclusive). Default 0.
        weight_decay: Weight decay: each step shrinks the weights by this value times the learning rate. 0 or greater.
            Default 0.1 with "adamw" or "muon", otherwise 0.
        averaging: Use a running average of the weights instead of the final weights. Default False.
        early_stopping: Stop early when the validation loss stops improving, and restore the best weights. Default
            False.
        code_size: Size of the latent code (the bottleneck layer). From 1 to 1,000,000. The default is the square root
            of the column count, at most 32.
    """

    kind = "autoencoder"
    supervised = False

    code_size: int | None = define_option("Size of the latent code (the bottleneck layer).", _UNIT_COUNT)


@dataclass(frozen=True, kw_only=True, repr=False)
class Competitive(IterativeSpec):
    """Competitive (winner-take-all) learning, for clustering. It takes no target.

    Attributes:
        epochs: Maximum number of epochs (passes over the training rows). From 1 to 10,000,000. The default depends on
            the data.
        seed: Random seed. From 0 to 4,294,967,295. Default 0.
        encoding: Preprocessing of numeric features: "standard", or "none" to measure distances in the columns' original
            units. Default "standard".
        units: Number of competing units, which is the number of clusters. From 1 to 1,000,000, and at most the number
            of distinct rows. Default 8, or fewer with fewer than 64 rows.
    """

    kind = "competitive"
    supervised = False

    units: int | None = define_option("Number of competing units, which is the number of clusters.", _UNIT_COUNT)


@dataclass(frozen=True, kw_only=True, repr=False)
class SOM(IterativeSpec):
    """Kohonen's self-organizing map, which assigns similar rows to nearby units of a grid. It takes no target.

    Attributes:
        epochs: Maximum number of epochs (passes over the training rows). From 1 to 10,000,000. The default depends on
            the data.
        seed: Random seed. From 0 to 4,294,967,295. Default 0.
        encoding: Preprocessing of numeric features: "standard", or "none" to measure distances in the columns' original
            units. Default "standard".
        grid: Height and width of the map, in units. 2 integers of at least 1, with a product of at most 1,000,000. The
            default is a square whose size depends on the row count.
        topology: Layout of the units on the map. "rectangular" or "hexagonal". Default "rectangular".
        radius: Final neighborhood radius, in units. Smaller lowers quantization error; larger preserves topology. From
            0.01 to 1,000. Default 0.65.
    """

    kind = "som"
    supervised = False

    grid: tuple[int, ...] | None = define_option("Height and width of the map, in units.", _UNIT_COUNT)
    topology: Literal["rectangular", "hexagonal"] | None = define_option("Layout of the units on the map.")
    radius: float | None = define_option(
        "Final neighborhood radius, in units. Smaller lowers quantization error; larger preserves topology.",
        Range.from_bounds(0.01, 1000),
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class LVQ(GradientSpec):
    """Learning vector quantization, a classifier that predicts the class of the nearest prototype.

    Attributes:
        epochs: Maximum number of epochs (passes over the training rows). From 1 to 10,000,000. The default depends on
            the data.
        seed: Random seed. From 0 to 4,294,967,295. Default 0.
        encoding: Preprocessing of numeric features: "standard", or "none" to measure distances in the columns' original
            units. Default "standard".
        batch_size: Number of rows in each mini-batch. From 1 to 2,147,483,647. The default depends on the data. A
            smaller value also changes the optimizer's defaults, so that an epoch has the same effect.
        learning_rate: Learning rate (step size) of the weight updates. Greater than 0. The default depends on the data.
        validation: Fraction of the rows held out for validation; 0 for none. From 0 (inclusive) to 1 (exclusive). With
            fewer than 30 rows, none are held out. Default 0.2.
        prototypes: Number of prototypes for each class. From 1 to 1,000,000, with a total of at most the row count. The
            default is from 1 to 20, depending on the row count.
    """

    kind = "lvq"

    prototypes: int | None = define_option("Number of prototypes for each class.", _UNIT_COUNT)


@dataclass(frozen=True, kw_only=True, repr=False)
class Hopfield(Spec):
    """A Hopfield network, which recalls a stored binary pattern from a noisy one. Each row is a pattern.

    Attributes:
        rule: Learning rule that computes the weights from the patterns. "pseudo-inverse", "storkey" or "hebb". Default
            "pseudo-inverse".
    """

    kind = "hopfield"
    supervised = False

    rule: Literal["pseudo-inverse", "storkey", "hebb"] | None = define_option(
        "Learning rule that computes the weights from the patterns."
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class SeriesSpec(GradientSpec):
    """The options of every kind that forecasts, in addition to those inherited.

    Attributes:
        horizon: Number of time steps to forecast.
        window: Number of past time steps that a forecast uses (the lookback window).
        seasons: Number of time steps in the main season and in a longer one.
        allow_negative: Allow a negative forecast of a series that was never negative.
        hidden: Number of units in each hidden layer.
        activation: Activation function of the hidden layers.
        members: Number of networks in the ensemble.
    """

    supervised = False

    horizon: int | None = define_option("Number of time steps to forecast.", Range.from_bounds(1, MAX_HORIZON))
    window: int | None = define_option(
        "Number of past time steps that a forecast uses (the lookback window).", Range.from_bounds(2, 10_000)
    )
    seasons: tuple[int, ...] | None = define_option(
        "Number of time steps in the main season and in a longer one.", Range.from_bounds(2, 100_000)
    )
    allow_negative: bool | None = define_option("Allow a negative forecast of a series that was never negative.")
    hidden: tuple[int, ...] | None = define_option("Number of units in each hidden layer.", _UNIT_COUNT)
    activation: Activation | None = define_option("Activation function of the hidden layers.")
    members: int | None = define_option("Number of networks in the ensemble.", _MEMBER_COUNT)


@dataclass(frozen=True, kw_only=True, repr=False)
class Forecaster(SeriesSpec):
    """One network that forecasts the whole horizon of many time series, with intervals. `target` names the series.

    Attributes:
        epochs: Maximum number of epochs (passes over the training windows). From 1 to 10,000,000. Default 3.
        seed: Random seed. From 0 to 4,294,967,295. Default 0.
        encoding: Preprocessing of numeric features. Only "standard", which scales each window by its own values.
            Default "standard".
        batch_size: Number of windows in each mini-batch. From 1 to 2,147,483,647. Default 128. A smaller value also
            lowers the default learning rate.
        learning_rate: Learning rate (step size) of the weight updates. Greater than 0. Default 0.003, or 0.001 with
            fewer than 5,000 rows.
        validation: Fraction of the latest time steps of each series held out for the backtest, but at least 1 horizon;
            0 for none. The final network is then trained on them too. From 0 (inclusive) to 1 (exclusive). Default 0.2.
        seasons: Number of time steps in the main season and in a longer one. At most 2 increasing integers from 2 to
            100,000; () means no season. By default they are inferred from the dates, or else from the values.
        allow_negative: Allow a negative forecast of a series that was never negative. Default False.
        horizon: Number of time steps to forecast. From 1 to 10,000. The default is 1 season, or 10 without one, and at
            most a quarter of the longest series.
        window: Number of past time steps that a forecast uses (the lookback window). From 2 to 10,000, and rounded up
            to whole seasons. The default covers 3 horizons and several seasons.
        hidden: Number of units in each hidden layer. Each from 1 to 1,000,000; () means no hidden layer. Default (64,
            64).
        activation: Activation function of the hidden layers. "sigmoid", "tanh", "relu" or "silu". Default "relu".
        members: Number of networks in the ensemble. From 1 to 64. Default 4.
        covariates: Columns whose values are known in advance, such as promotions. A forecast then requires their future
            values. By default there are none.
        weight_decay: Weight decay: each step shrinks the weights by this value times the learning rate. 0 or greater.
            Default 1.
    """

    kind = "forecaster"

    covariates: tuple[str, ...] | None = define_option("Columns whose values are known in advance, such as promotions.")
    weight_decay: float | None = define_option(
        "Weight decay: each step shrinks the weights by this value times the learning rate.", _NON_NEGATIVE
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "covariates", self.covariates or None)  # protobuf has no empty list but the unset one


@dataclass(frozen=True, kw_only=True, repr=False)
class Elman(SeriesSpec):
    """An Elman recurrent network for time series forecasting. Each row is a time step; `target` names the series.

    Attributes:
        epochs: Maximum number of epochs (passes over the training windows). From 1 to 10,000,000. The default depends
            on the data.
        seed: Random seed. From 0 to 4,294,967,295. Default 0.
        encoding: Preprocessing of numeric features: "standard", which removes the season of each window and scales it
            by its own values, or "none". Default "standard".
        batch_size: Number of windows in each mini-batch. From 1 to 2,147,483,647. Default 32, or 128 with 10,000 rows
            or more. A smaller value also changes the optimizer's defaults, so that an epoch has the same effect.
        learning_rate: Learning rate (step size) of the weight updates. Greater than 0. Default 0.005.
        validation: Fraction of the latest time steps of each series held out for the backtest, but at least 1 horizon;
            0 for none. The final network is then trained on them too. From 0 (inclusive) to 1 (exclusive). Default 0.2.
        seasons: Number of time steps in the main season and in a longer one. At most 2 increasing integers from 2 to
            100,000; () means no season. By default they are inferred from the dates, or else from the values.
        allow_negative: Allow a negative forecast of a series that was never negative. Default False.
        horizon: Number of time steps to forecast. From 1 to 10,000. It is the length of the backtest and of intervals;
            a forecast without an interval may be longer. Default 1.
        window: Number of past time steps that a forecast uses (the lookback window). From 2 to 10,000. The default is
            from 13 to 32, and at most half of the median length of the series.
        hidden: Number of units in the recurrent layer. 1 integer from 1 to 1,000,000. Default (32,).
        activation: Activation function of the hidden layers. "sigmoid", "tanh", "relu" or "silu". Default "relu".
        members: Number of networks in the ensemble. From 1 to 64. Default 8, or 4 with 1,000 rows or more.
        differences: Model the differences between consecutive time steps, which removes a trend. Default False.
    """

    kind = "elman"

    differences: bool | None = define_option(
        "Model the differences between consecutive time steps, which removes a trend."
    )


KINDS: Mapping[str, type[Spec]] = frozendict(
    {
        spec_type.kind: spec_type
        for spec_type in (
            *(MLP, CNN, Forecaster, Autoencoder),
            *(BP, Perceptron, Adaline, Competitive, SOM, LVQ, Hopfield, Elman),
        )
    }
)

_TYPE_DESCRIPTIONS: Mapping[Any, str] = frozendict(
    {int: "an integer", float: "a number", tuple: "a sequence of integers", Mapping: "a mapping of labels to numbers"}
)


def get_default_spec_type(shape: tuple[int, ...]) -> type[Spec]:
    """Return CNN if `shape` is that of an array of images, otherwise MLP. The `shape` of a table is ()."""
    is_image_array = len(shape) in (3, 4) and sum(size > 1 for size in shape[1:]) > 1
    return CNN if is_image_array else MLP


@cache
def get_option_types(option_field: Field[Any]) -> tuple[Any, ...]:
    """Return the members of the option's union type, except None."""
    return tuple(option_type for option_type in get_args(option_field.type) if option_type is not type(None))


def _validate_option(option_field: Field[Any], value: Any) -> Any:
    """Return `value` converted to the first of the option's types that accepts it, or raise InvalidSpecError."""
    valid_range = option_field.metadata["range"]
    option_types = get_option_types(option_field)
    for option_type in option_types:
        converted_value = _convert_value(option_type, value, valid_range)
        if converted_value is not None:
            return converted_value
    expected = " or ".join(_describe_type(option_type, valid_range) for option_type in option_types)
    raise InvalidSpecError(f"{option_field.name} must be {expected}, not {value!r}")


def _convert_value(option_type: Any, value: Any, valid_range: Range) -> Any:
    """Return `value` as an immutable built-in `option_type`, or None if it has another type or is out of range."""
    if option_type is Label:
        label = value.tolist() if hasattr(value, "tolist") else value  # a NumPy scalar, without importing NumPy
        return label if type(label) in get_args(Label.__value__) else None
    if option_type is bool:
        return value if isinstance(value, bool) else None
    if option_type in (int, float):
        is_number = isinstance(value, Integral if option_type is int else Real) and not isinstance(value, bool)
        return option_type(value) if is_number and value in valid_range else None
    if get_origin(option_type) is Literal:
        return value if isinstance(value, str) and value in get_args(option_type) else None
    if get_origin(option_type) is tuple:
        items = value if isinstance(value, tuple | list) else [value]
        if option_type == tuple[str, ...]:
            return tuple(items) if all(isinstance(item, str) and item for item in items) else None
        sizes = tuple(_convert_value(int, item, valid_range) for item in items)
        return None if None in sizes else sizes
    if not isinstance(value, Mapping):
        return None
    weights = frozendict({str(label): _convert_value(float, weight, valid_range) for label, weight in value.items()})
    return None if None in weights.values() else weights


def _describe_type(option_type: Any, valid_range: Range) -> str:
    if option_type is Label:
        return "a string, a number or a boolean"
    if option_type is bool:
        return "true or false"
    if option_type == tuple[str, ...]:
        return "a sequence of column names"
    if get_origin(option_type) is Literal:
        return " or ".join(map(repr, get_args(option_type)))
    return f"{_TYPE_DESCRIPTIONS[get_origin(option_type) or option_type]} {valid_range.description}"
