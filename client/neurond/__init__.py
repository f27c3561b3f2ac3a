"""Train neural networks on a neurond server, and call them.

Names load on first use, so that `import neurond` costs next to nothing.
"""

from neurond_models.errors import (
    AbortedError,
    AlreadyExistsError,
    BusyError,
    CancelledError,
    DamagedVersionError,
    DeadlineExceededError,
    DivergedError,
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidDataError,
    InvalidSpecError,
    JobInterruptedError,
    NeurondError,
    NotFoundError,
    PermissionDeniedError,
    StorageError,
    TooLargeError,
    TrainerDiedError,
    UnauthenticatedError,
    UnavailableError,
)
lazy from neurond.client import AsyncClient, Client
lazy from neurond.local import LocalModel, load
lazy from neurond.results import Comparison, Job, Model
lazy from neurond.tables.spelling import Spelling
lazy from neurond_models.results import Answer, Evaluation, Explanation
lazy from neurond_models.specs import BP, CNN, LVQ, MLP, SOM, Adaline, Autoencoder, Competitive, Perceptron, Spec

__all__ = [
    "BP",
    "CNN",
    "LVQ",
    "MLP",
    "SOM",
    "AbortedError",
    "Adaline",
    "AlreadyExistsError",
    "Answer",
    "AsyncClient",
    "Autoencoder",
    "BusyError",
    "CancelledError",
    "Client",
    "Comparison",
    "Competitive",
    "DamagedVersionError",
    "DeadlineExceededError",
    "DivergedError",
    "Evaluation",
    "Explanation",
    "FailedPreconditionError",
    "InvalidArgumentError",
    "InvalidDataError",
    "InvalidSpecError",
    "Job",
    "JobInterruptedError",
    "LocalModel",
    "Model",
    "NeurondError",
    "NotFoundError",
    "Perceptron",
    "PermissionDeniedError",
    "Spec",
    "Spelling",
    "StorageError",
    "TooLargeError",
    "TrainerDiedError",
    "UnauthenticatedError",
    "UnavailableError",
    "load",
]
