"""Authentication and authorization. A method that is not listed here requires the full scope, so none is left open."""

import enum
import hashlib
from collections.abc import Iterable

from neurond_models.errors import PermissionDeniedError, UnauthenticatedError
from neurond_server.settings import Tokens

# The headers of a call, as pairs of a lowercase name and a value.
type Headers = Iterable[tuple[str, str | bytes]]


class Scope(enum.IntEnum):
    """What a token permits. Each scope includes the lower ones."""

    NONE = 0
    PREDICT = 1
    FULL = 2


_BEARER_PREFIX = "bearer "
_SCOPES_BY_SERVICE = frozendict(
    {
        "grpc.health.v1.Health": Scope.NONE,
        "grpc.reflection.v1.ServerReflection": Scope.PREDICT,
        "grpc.reflection.v1alpha.ServerReflection": Scope.PREDICT,
    }
)
_PREDICT_METHODS = frozenset(
    {
        "neurond.v1.ModelService.Predict",
        "neurond.v1.ModelService.PredictStream",
        "neurond.v1.ModelService.Decode",
        "neurond.v1.ModelService.Forecast",
        "neurond.v1.ModelService.GetModel",
        "inference.GRPCInferenceService.ServerLive",
        "inference.GRPCInferenceService.ServerReady",
        "inference.GRPCInferenceService.ServerMetadata",
        "inference.GRPCInferenceService.ModelReady",
        "inference.GRPCInferenceService.ModelMetadata",
        "inference.GRPCInferenceService.ModelConfig",
        "inference.GRPCInferenceService.ModelInfer",
    }
)


def get_required_scope(method_full_name: str) -> Scope:
    if method_full_name in _PREDICT_METHODS:
        return Scope.PREDICT
    service_name, _, _ = method_full_name.rpartition(".")
    return _SCOPES_BY_SERVICE.get(service_name, Scope.FULL)


class TokenAuthenticator:
    def __init__(self, tokens: Tokens) -> None:
        # Keyed by digest, so that the duration of a lookup reveals nothing about a token.
        self._scopes_by_digest = {_hash_token(token): Scope.PREDICT for token in tokens.predict}
        self._scopes_by_digest |= {_hash_token(token): Scope.FULL for token in tokens.full}
        self.has_tokens = bool(self._scopes_by_digest)

    def get_scope(self, headers: Headers | None) -> Scope:
        """Return the scope of the bearer token in `headers`. A server without tokens grants the full scope."""
        if not self.has_tokens:
            return Scope.FULL
        prefix_length = len(_BEARER_PREFIX)
        for name, value in headers or ():
            if name == "authorization" and isinstance(value, str) and value[:prefix_length].lower() == _BEARER_PREFIX:
                return self._scopes_by_digest.get(_hash_token(value[prefix_length:].strip()), Scope.NONE)
        return Scope.NONE


def build_access_error(method_name: str, scope: Scope) -> UnauthenticatedError | PermissionDeniedError:
    """Return the error for a caller whose `scope` is insufficient for the method."""
    if scope is Scope.NONE:
        return UnauthenticatedError("the token is missing or invalid; send the header 'authorization: Bearer TOKEN'")
    return PermissionDeniedError(f"{method_name} requires a full token, and this token only allows predictions")


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
