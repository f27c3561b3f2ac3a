"""The messages between the main process and a worker process.

The main process sends `WorkerConfig`, and the worker replies `WarmedUp`. It then sends `Listen`, and the worker replies
`Listening`. Either reply can instead be `StartupFailed`.
"""

import msgspec

from neurond_server.app.runtime_resources import RuntimeResources
from neurond_server.settings import Settings, Tokens


class WorkerConfig(msgspec.Struct, tag=True):
    settings: Settings
    tokens: Tokens
    resources: RuntimeResources


class Listen(msgspec.Struct, tag=True):
    address: str


class WarmedUp(msgspec.Struct, tag=True):
    pass


class Listening(msgspec.Struct, tag=True):
    pass


class StartupFailed(msgspec.Struct, tag=True):
    error_message: str


class HighRequestRate(msgspec.Struct, tag=True):
    """Sent repeatedly while the worker needs a core that no trainer uses."""


type WorkerMessage = WarmedUp | Listening | StartupFailed | HighRequestRate
