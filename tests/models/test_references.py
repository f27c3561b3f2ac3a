import pytest

from neurond_models.errors import InvalidArgumentError
from neurond_models.references import parse_reference


@pytest.mark.parametrize(
    "reference", ["", "../x", "..", ".m", "a/b", "m\n", "m\0", "m:", "m:-1", "m:1:2", "m:٣", "m@", "m@../x", "x" * 201]
)
def test_parse_reference_rejects_path_traversal_and_malformed_text(reference):
    with pytest.raises(InvalidArgumentError):
        parse_reference(reference)


def test_parse_reference_returns_name_version_and_alias():
    assert parse_reference("销售_2026.v2") == ("销售_2026.v2", None, None)
    assert parse_reference("m:12") == ("m", 12, None)
    assert parse_reference("m@stable") == ("m", None, "stable")
