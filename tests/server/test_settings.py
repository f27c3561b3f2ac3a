import pytest

from neurond_server.settings import Settings, SettingsError, Tokens, read_settings, read_tokens

INVALID_STORE_URLS = ("gs://bucket", "s3://", "s3:/bucket", "s3://key:secret@bucket", "s3://bucket/../other")


def test_flag_overrides_environment_variable():
    settings = read_settings(["--port", "1"], {"NEUROND_PORT": "2", "NEUROND_MAX_CALLS": "7", "NEUROND_WARM": "false"})
    assert (settings.host, settings.port, settings.max_calls, settings.warm) == ("127.0.0.1", 1, 7, False)


def test_repeated_flag_is_reported_and_last_value_applies(capsys):
    settings = read_settings(["--port", "1", "--no-warm", "--port=2", "--warm", "--workers", "1"], {})
    assert (settings.port, settings.warm) == (2, True)
    assert [line.split()[1] for line in capsys.readouterr().err.splitlines()] == ["--port", "--warm"]


@pytest.mark.parametrize(
    ("flags", "variables", "expected_message"),
    [
        (["--workers", "0"], {}, "^--workers or NEUROND_WORKERS cannot be '0': .* >= 1$"),
        ([], {"NEUROND_PORT": "tcp://x"}, "NEUROND_PORT cannot be 'tcp://x'"),
        (["--log-level", "verbose"], {}, "--log-level or NEUROND_LOG_LEVEL cannot be 'verbose'"),
        (["--tls-cert", "a.pem"], {}, "both --tls-cert and --tls-key"),
        (["--tls-key", "a.pem"], {}, "both --tls-cert and --tls-key"),
        (["--tls-client-ca", "a.pem"], {}, "both --tls-cert and --tls-key"),
        (["--store", __file__], {}, "is a file"),
        *((["--store", url], {}, "directory or s3://bucket/prefix, where") for url in INVALID_STORE_URLS),
    ],
)
def test_invalid_setting_is_named_in_error(flags, variables, expected_message):
    with pytest.raises(SettingsError, match=expected_message):
        read_settings(flags, variables)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "example.invalid", ""])
def test_non_loopback_host_requires_token(host):
    settings = Settings(host=host)
    with pytest.raises(SettingsError, match="needs a token"):
        read_tokens(settings, {"NEUROND_TOKEN": " "})
    assert read_tokens(settings, {"NEUROND_TOKEN": "secret"}) == Tokens(("secret",))
    assert read_tokens(Settings(host=host, allow_anonymous=True), {}) == Tokens()


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost", "LOCALHOST"])
def test_loopback_host_does_not_require_token(host):
    assert read_tokens(Settings(host=host), {}) == Tokens()


def test_token_file_may_have_bom_crlf_and_blank_lines(tmp_path):
    token_file = tmp_path / "tokens"
    token_file.write_bytes(b"\xef\xbb\xbfold \r\n\r\nnew\r\n")
    assert read_tokens(Settings(predict_token_file=str(token_file)), {}) == Tokens(predict=("old", "new"))


def test_empty_token_file_is_rejected(tmp_path):
    token_file = tmp_path / "tokens"
    token_file.write_text("\n")
    with pytest.raises(SettingsError, match="contains no token"):
        read_tokens(Settings(token_file=str(token_file)), {})


def test_private_server_ignores_variables_of_public_server():
    variables = {"NEUROND_WORKERS": "4", "NEUROND_TLS_CERT": "a.pem", "NEUROND_TOKEN": "secret"}
    settings = read_settings(["--private"], variables)
    assert (settings.workers, settings.tls_cert) == (1, "")
    assert read_tokens(settings, variables) == Tokens()
