"""Selects the server that a command uses, starts a private one if necessary, and connects to it."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from neurond.cli.help import SectionedOption, build_repetition_error
from neurond.readers.suggestions import format_suggestion
from neurond_models.errors import NeurondError, NotFoundError
lazy from neurond.client import Client
lazy from neurond.transport.private_server import PrivateServer

# Keys of `click.Context.meta`, which the root group shares with its subcommands.
_SERVER_KEY = "neurond.server"
_STORE_KEY = "neurond.store"
_PRIVATE_SERVER_KEY = "neurond.private_server"


def add_server_options[F: Callable[..., Any]](command: F) -> F:
    """Add --server and --store. Their values are kept in the context, so they may precede or follow the subcommand."""
    server_option = _build_server_option(
        "--server",
        _SERVER_KEY,
        metavar="HOST:PORT",
        help="Address of a running server, or a comma-separated list of replicas. "
        "Default: NEUROND_SERVER, or else a private server.",
    )
    store_option = _build_server_option(
        "--store",
        _STORE_KEY,
        type=click.Path(file_okay=False),
        help="Model store of the private server: a directory or s3://bucket/prefix. "
        "Default: NEUROND_STORE, or else the user's data directory.",
    )
    return server_option(store_option(command))


def _build_server_option[F: Callable[..., Any]](flag: str, meta_key: str, **settings: Any) -> Callable[[F], F]:
    def store_value(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
        if value is None:
            return
        if context.meta.get(meta_key, value) != value and not context.resilient_parsing:
            raise build_repetition_error(context, parameter, 2)
        context.meta[meta_key] = value

    return click.option(
        flag, cls=SectionedOption, section="Server", expose_value=False, callback=store_value, **settings
    )


def get_store_option() -> str | None:
    """Return the value of --store, or None if it was not passed."""
    return click.get_current_context().meta.get(_STORE_KEY)


def uses_private_server() -> bool:
    meta = click.get_current_context().meta
    if _SERVER_KEY in meta:
        return False
    return _STORE_KEY in meta or not os.environ.get("NEUROND_SERVER")


def start_private_server() -> PrivateServer | None:
    """Return the command's private server, or None if it uses a running one.

    The first call starts the server and does not wait for it, so the command can load files meanwhile. The server
    stops when the command exits.
    """
    context = click.get_current_context()
    if _SERVER_KEY in context.meta and _STORE_KEY in context.meta:
        raise click.UsageError("--server and --store are mutually exclusive: a running server already has a store.")
    if uses_private_server() and _PRIVATE_SERVER_KEY not in context.meta:
        server = PrivateServer(get_store_option() or os.environ.get("NEUROND_STORE"))
        context.meta[_PRIVATE_SERVER_KEY] = server
        context.call_on_close(server.stop)
        os.environ.pop("NEUROND_TLS", None)  # it applies to remote servers only
    # This process never calls OpenBLAS, whose threads would spin after start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    return context.meta.get(_PRIVATE_SERVER_KEY)


def connect_client() -> Client:
    """Return a client that is closed when the command exits."""
    context = click.get_current_context()
    private_server = start_private_server()
    return context.with_resource(_open_client(private_server, context.meta.get(_SERVER_KEY)))


@contextmanager
def _open_client(private_server: PrivateServer | None, address: str | None) -> Iterator[Client]:
    # `Client` is evaluated first, so the SDK is imported before address() blocks on the server's start-up.
    with Client(private_server.wait_for_address() if private_server else address) as client:
        try:
            yield client
        except NotFoundError as error:
            _add_model_name_suggestion(client, error)
            raise


def _add_model_name_suggestion(client: Client, error: NotFoundError) -> None:
    if error.missing_model_name is None:
        return
    with warnings.catch_warnings(action="ignore"), suppress(NeurondError):
        model_names = [model.name for model in client.list_models()]
        error.args = (f"{error}{format_suggestion(error.missing_model_name, model_names)}",)


def complete_model_name(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    """Return the model names that start with `prefix`, for shell completion."""
    try:
        with context:
            return [model.name for model in connect_client().list_models() if model.name.startswith(prefix)]
    except NeurondError:
        return []
