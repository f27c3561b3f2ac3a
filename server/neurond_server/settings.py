"""The server's settings. The field `max_calls` defines the flag `--max-calls` and the variable `NEUROND_MAX_CALLS`."""

import argparse
import os
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
import platformdirs
from msgspec import Meta

from neurond.protocol.addresses import is_loopback_host
from neurond_server.system import cgroup_limits

MIB = 2**20
_MEMORY_MIB = cgroup_limits.read_memory_limit() // MIB
_S3_URL_PATTERN = re.compile(r"s3://[\w.-]+(/(?!\.\.?(/|$))[\w.=-]+)*/?")
_SCHEDULER_ADDRESS_PATTERN = re.compile(r"tcp://[^/\s]+:\d{1,5}")
_ORIGIN_PATTERN = re.compile(r"[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:\d{1,5})?")
# A private server serves only the process that started it, so it ignores that process's variables for these settings.
_PUBLIC_ONLY_SETTINGS = frozenset(
    {"host", "port", "http_port", "cors_origin", "workers", "metrics_port", "tls_cert", "tls_key", "tls_client_ca"}
)
_REPEATABLE_SETTINGS = ("cors_origin",)
_PRIVATE_SERVER_DEFAULTS = frozendict(warm=False, grace=0, log_level="error")


class SettingsError(Exception):
    """The server cannot start with these settings."""


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Each `description` is the help text of the setting's flag.

    A default that depends on the machine needs a "default_description" in `extra`, for docs/reference/settings.md.
    """

    host: Annotated[
        str, Meta(description="IP address or host name to listen on. A non-loopback address requires a token.")
    ] = "127.0.0.1"
    port: Annotated[int, Meta(description="TCP port for gRPC; 0 selects a free port.", ge=0, le=65535)] = 50051
    http_port: Annotated[
        int,
        Meta(description="TCP port for JSON over HTTP and for fast unary gRPC. Default: 0, disabled.", ge=0, le=65535),
    ] = 0
    store: Annotated[
        str,
        Meta(
            description="Directory that stores models and job records, or s3://bucket/prefix.",
            min_length=1,
            extra={"default_description": "'neurond' in the user's data directory"},
        ),
    ] = platformdirs.user_data_dir("neurond")
    spool: Annotated[
        str,
        Meta(
            description="Directory for uploaded datasets and temporary files. Default: 'spool' in the store "
            "directory or, with S3 or --read-only, in the user's cache directory."
        ),
    ] = ""
    read_only: Annotated[
        bool, Meta(description="Run as a read-only replica: serve predictions, but do not train or modify the store.")
    ] = False
    refresh_seconds: Annotated[
        float,
        Meta(
            description="Polling interval, in seconds, at which a replica or a server on S3 checks for model changes.",
            ge=0.01,
        ),
    ] = 1
    lease_seconds: Annotated[
        float,
        Meta(
            description="Lease timeout on S3, in seconds. A server that has not renewed its lease for this long is "
            "considered dead, and its jobs fail. Use the same value on all servers. A finished job also waits this "
            "long for a store that is unavailable.",
            ge=2,
            le=1e6,
        ),
    ] = 30
    connection_seconds: Annotated[
        float,
        Meta(
            description="Maximum connection age, in seconds. Clients then reconnect, which balances load onto new "
            "replicas. Default: 0, no limit.",
            ge=0,
            le=1e6,
        ),
    ] = 0
    workers: Annotated[int, Meta(description="Number of worker processes that handle RPCs.", ge=1, le=256)] = 1
    trainers: Annotated[
        int, Meta(description="Maximum number of concurrent training jobs, each in its own process.", ge=1, le=256)
    ] = 2
    threads: Annotated[
        int,
        Meta(
            description="Number of CPU threads that training jobs share, and of large predictions that run at once.",
            ge=1,
            le=1024,
            extra={"default_description": "the number of available CPU cores"},
        ),
    ] = cgroup_limits.read_core_limit()
    scheduler: Annotated[
        str,
        Meta(description="Address of a Dask scheduler that runs hyperparameter search trials, as tcp://HOST:PORT."),
    ] = ""
    warm: Annotated[
        bool,
        Meta(
            description="Compile or load the kernels at startup. The health check reports SERVING once those for "
            "prediction and for training the default model are ready."
        ),
    ] = True
    private: Annotated[
        bool,
        Meta(description="Serve only the parent process, on a Unix socket, and exit when standard input closes."),
    ] = False
    grace: Annotated[
        float,
        Meta(
            description="Graceful shutdown timeout: seconds that RPCs and jobs have to finish after SIGTERM.",
            ge=0,
            le=1e6,
        ),
    ] = 25

    token_file: Annotated[
        str,
        Meta(
            description="File of authentication (bearer) tokens, 1 per line, that authorize every RPC. "
            "Alternatively, set NEUROND_TOKEN."
        ),
    ] = ""
    predict_token_file: Annotated[
        str,
        Meta(
            description="File of authentication (bearer) tokens, 1 per line, that authorize only inference. "
            "Alternatively, set NEUROND_PREDICT_TOKEN."
        ),
    ] = ""
    allow_anonymous: Annotated[
        bool, Meta(description="Allow listening on a non-loopback address without authentication.")
    ] = False
    tls_cert: Annotated[str, Meta(description="PEM file of the server's TLS certificate chain. Enables TLS.")] = ""
    tls_key: Annotated[str, Meta(description="PEM file of the private key for --tls-cert.")] = ""
    tls_client_ca: Annotated[
        str,
        Meta(description="PEM file of the CA certificates that verify client certificates. Enables mutual TLS (mTLS)."),
    ] = ""
    cors_origin: Annotated[
        tuple[str, ...],
        Meta(
            description="Origin of the web pages that may call the HTTP port, such as https://app.example. For "
            "several, repeat the flag or separate them with commas."
        ),
    ] = ()

    metrics_port: Annotated[
        int, Meta(description="HTTP port of the Prometheus metrics endpoint. Default: 0, disabled.", ge=0, le=65535)
    ] = 0
    metrics_host: Annotated[
        str, Meta(description="Address of the Prometheus metrics endpoint, which has no authentication.")
    ] = "127.0.0.1"
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        Meta(description="Minimum log level: debug, info, warning or error. debug logs every RPC."),
    ] = "info"

    cache_mib: Annotated[
        int,
        Meta(
            description="Memory limit of each worker's LRU cache of loaded model versions, in MiB.",
            ge=1,
            extra={"default_description": "1/8 of the available memory"},
        ),
    ] = max(1, _MEMORY_MIB // 8)
    job_memory_mib: Annotated[
        int,
        Meta(
            description="Memory limit for 1 training job, and for the distinct strings of 1 upload, in MiB.",
            ge=1,
            extra={"default_description": "1/2 of the available memory"},
        ),
    ] = max(1, _MEMORY_MIB // 2)
    max_message_mib: Annotated[
        int,
        Meta(
            description="Maximum size of a received gRPC message or HTTP body after decompression, in MiB.",
            ge=1,
            le=2047,
            extra={"default_description": "1/64 of the available memory, from 4 to 128"},
        ),
    ] = max(4, min(128, _MEMORY_MIB // 64))
    max_pending_mib: Annotated[
        int,
        Meta(
            description="Memory limit for each worker's calls in progress, in MiB: their requests, decoded rows, "
            "working memory and responses.",
            ge=1,
            extra={"default_description": "1/4 of the available memory, divided among the workers"},
        ),
    ] = max(1, _MEMORY_MIB // 4)
    max_upload_mib: Annotated[int, Meta(description="Maximum size of an uploaded dataset, in MiB.", ge=1)] = 65536
    max_import_mib: Annotated[
        int,
        Meta(
            description="Maximum size of an imported model file, in MiB.",
            ge=1,
            extra={"default_description": "1/4 of the available memory, at most 4,096"},
        ),
    ] = max(1, min(4096, _MEMORY_MIB // 4))
    max_queued_jobs: Annotated[
        int, Meta(description="Maximum queue length: the number of jobs that can wait for a trainer.", ge=0)
    ] = 100
    max_calls: Annotated[
        int,
        Meta(
            description="Maximum number of concurrent RPCs in each worker, not counting idle streams or control calls.",
            ge=1,
        ),
    ] = 1000
    stall_seconds: Annotated[
        float, Meta(description="Idle timeout of an upload, import or download, in seconds.", gt=0, le=1e9)
    ] = 120
    upload_seconds: Annotated[
        float, Meta(description="Retention period (TTL) of an uploaded dataset after its last use, in seconds.", gt=0)
    ] = 3600
    job_days: Annotated[
        float, Meta(description="Retention period of a finished job's record and request ID, in days.", gt=0)
    ] = 7

    @property
    def uses_s3(self) -> bool:
        return self.store.startswith("s3://")


class Tokens(msgspec.Struct, frozen=True):
    """The accepted tokens, by access level. They are separate from `Settings`, so that no flag can contain one."""

    full: tuple[str, ...] = ()
    predict: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return "Tokens(...)"


def read_settings(arguments: Sequence[str], environment: Mapping[str, str] = os.environ) -> Settings:
    """Return the validated settings, with absolute paths. A flag in `arguments` overrides its variable."""
    values = _collect_values(arguments, environment)
    settings = _convert_values(values)
    if "max_pending_mib" not in values:
        worker_mib = max(1, settings.max_pending_mib // settings.workers)
        settings = msgspec.structs.replace(settings, max_pending_mib=worker_mib)
    _check_tls_files(settings)
    if settings.scheduler:
        _check_scheduler(settings.scheduler)
    origins = tuple(_normalize_origin(origin) for value in settings.cors_origin for origin in value.split(","))
    settings = msgspec.structs.replace(settings, store=_normalize_store(settings.store), cors_origin=origins)
    return msgspec.structs.replace(settings, spool=_resolve_spool_directory(settings))


def read_tokens(settings: Settings, environment: Mapping[str, str] = os.environ) -> Tokens:
    """Return the tokens in the variables and token files. Raise `SettingsError` if one is required but absent."""
    if settings.private:
        return Tokens()
    tokens = Tokens(
        full=_collect_tokens(environment.get("NEUROND_TOKEN", ""), settings.token_file),
        predict=_collect_tokens(environment.get("NEUROND_PREDICT_TOKEN", ""), settings.predict_token_file),
    )
    if not (tokens.full or tokens.predict or settings.allow_anonymous or is_loopback_host(settings.host)):
        raise SettingsError(
            f"listening on {settings.host!r} needs a token: set NEUROND_TOKEN or --token-file, "
            "or pass --allow-anonymous to let anyone who can reach the port train, read and delete models"
        )
    return tokens


def _collect_values(arguments: Sequence[str], environment: Mapping[str, str]) -> dict[str, Any]:
    """Return the unconverted value of each setting that does not take its default from `Settings`."""
    flag_values = vars(_build_parser().parse_args(arguments))
    _report_repeated_flags(arguments)
    is_private = flag_values.get("private", False)
    values: dict[str, Any] = dict(_PRIVATE_SERVER_DEFAULTS) if is_private else {}
    for name in Settings.__struct_fields__:
        if is_private and name in _PUBLIC_ONLY_SETTINGS:
            continue
        if value := environment.get(format_variable_name(name)):
            values[name] = [value] if name in _REPEATABLE_SETTINGS else value
    return values | flag_values


def _report_repeated_flags(arguments: Sequence[str]) -> None:
    """Name each repeated flag on stderr. It is not an error, because launchers append flags to override their own."""
    flags = [argument.partition("=")[0] for argument in arguments if argument.startswith("--")]
    for flag, count in Counter(re.sub("^--no-", "--", flag) for flag in flags).items():
        if count > 1 and flag not in map(format_flag, _REPEATABLE_SETTINGS):
            sys.stderr.write(f"Warning: {flag} was passed {count} times; only the last value applies.\n")


def _convert_values(values: Mapping[str, Any]) -> Settings:
    # Converted one by one, because a ValidationError identifies its field only in its message.
    field_types = {field.name: field.type for field in msgspec.structs.fields(Settings)}
    converted_values = {}
    for name, value in values.items():
        try:
            converted_values[name] = msgspec.convert(value, field_types[name], strict=False)
        except msgspec.ValidationError as error:
            raise SettingsError(
                f"{format_flag(name)} or {format_variable_name(name)} cannot be {value!r}: {error}"
            ) from None
    return Settings(**converted_values)


def _check_tls_files(settings: Settings) -> None:
    uses_tls = settings.tls_cert or settings.tls_key or settings.tls_client_ca
    if uses_tls and not (settings.tls_cert and settings.tls_key):
        raise SettingsError("TLS needs both --tls-cert and --tls-key")


def _check_scheduler(address: str) -> None:
    if not _SCHEDULER_ADDRESS_PATTERN.fullmatch(address):
        raise SettingsError(f"--scheduler must have the form tcp://HOST:PORT, not {address!r}")
    if not find_spec("distributed"):
        raise SettingsError('--scheduler needs Dask: pip install "neurond[dask]"')


def _normalize_origin(value: str) -> str:
    """Return `value` as a browser sends it in the Origin header: in lowercase, and without a default port."""
    origin = value.strip().lower().removesuffix("/")
    if not _ORIGIN_PATTERN.fullmatch(origin):
        raise SettingsError(f"--cors-origin must have the form SCHEME://HOST or SCHEME://HOST:PORT, not {value!r}")
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


def _normalize_store(store: str) -> str:
    """Return `store` as an S3 URL or an absolute path."""
    if _S3_URL_PATTERN.fullmatch(store):
        return store
    if "://" in store or store.lower().startswith("s3:"):
        # The message omits the value, which may contain a password.
        raise SettingsError(
            "--store must be a directory or s3://bucket/prefix, where the bucket and the prefix contain only "
            "letters, digits, '_', '-', '=' and '.'"
        )
    directory = Path(store).expanduser().absolute()
    if directory.is_file():
        raise SettingsError(f"--store must be a directory, but {directory} is a file")
    return str(directory)


def _resolve_spool_directory(settings: Settings) -> str:
    if settings.spool:
        directory = Path(settings.spool)
    elif settings.uses_s3 or settings.read_only:
        directory = Path(platformdirs.user_cache_dir("neurond"), "spool")
    else:
        directory = Path(settings.store, "spool")
    return str(directory.expanduser().absolute())


def _collect_tokens(variable_value: str, token_file: str) -> tuple[str, ...]:
    lines = []
    if token_file:
        lines = Path(token_file).read_text("utf-8-sig", "replace").splitlines()
        if not any(line.strip() for line in lines):
            raise SettingsError(f"the token file {token_file} contains no token")
    tokens = tuple(line.strip() for line in (variable_value, *lines) if line.strip())
    if not all(token.isascii() and token.isprintable() for token in tokens):
        raise SettingsError("a token must be printable ASCII")
    return tokens


def format_flag(setting_name: str) -> str:
    return "--" + setting_name.replace("_", "-")


def format_variable_name(setting_name: str) -> str:
    return f"NEUROND_{setting_name.upper()}"


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="neurond serve",
        description="Train and serve neural networks. The server prints its gRPC address when it is ready.",
        epilog="Each flag has an environment variable, which the flag overrides: --max-calls is NEUROND_MAX_CALLS.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,  # otherwise "--token SECRET" would be parsed as --token-file, and printed in the error
    )
    for field in msgspec.structs.fields(Settings):
        value_type, metadata = get_args(field.type)
        flag = format_flag(field.name)
        help_text = metadata.description
        if field.default:
            help_text += f" Default: {field.default}."
        help_text = help_text.replace("%", "%%")  # argparse applies %-formatting
        if value_type is bool:
            action = argparse.BooleanOptionalAction if field.default else "store_true"
            parser.add_argument(flag, action=action, help=help_text)
        else:
            metavar = "N" if value_type in (int, float) else field.name.rpartition("_")[2].upper()
            action = "append" if field.name in _REPEATABLE_SETTINGS else "store"
            parser.add_argument(flag, action=action, metavar=metavar, help=help_text)
    return parser
