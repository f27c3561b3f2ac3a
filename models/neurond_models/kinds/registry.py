"""Maps each spec class to its kind."""

from typing import Any

from neurond_models.kinds.autoencoder.kind import AutoencoderKind
from neurond_models.kinds.base import Kind
from neurond_models.kinds.bp import BPKind
from neurond_models.kinds.cnn import CNNKind
from neurond_models.kinds.elman.kind import ElmanKind
from neurond_models.kinds.forecaster.kind import ForecasterKind
from neurond_models.kinds.hopfield.kind import HopfieldKind
from neurond_models.kinds.linear import AdalineKind, PerceptronKind
from neurond_models.kinds.mlp import MLPKind
from neurond_models.kinds.prototypes.competitive import CompetitiveKind
from neurond_models.kinds.prototypes.lvq import LVQKind
from neurond_models.kinds.prototypes.som import SOMKind
from neurond_models.specs import Spec

type AnyKind = Kind[Any, Any]

_KINDS: tuple[AnyKind, ...] = (
    MLPKind(),
    CNNKind(),
    AutoencoderKind(),
    BPKind(),
    PerceptronKind(),
    AdalineKind(),
    CompetitiveKind(),
    SOMKind(),
    LVQKind(),
    HopfieldKind(),
    ElmanKind(),
    ForecasterKind(),
)
_KINDS_BY_SPEC_TYPE = {kind.config_type.spec_type: kind for kind in _KINDS}


def get_kind(spec: Spec) -> AnyKind:
    return _KINDS_BY_SPEC_TYPE[type(spec)]
