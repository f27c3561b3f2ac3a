from dataclasses import fields

import pytest

from neurond_models.kinds.registry import get_kind
from neurond_models.specs import KINDS


@pytest.mark.parametrize("spec_type", KINDS.values())
def test_config_has_the_same_fields_as_its_spec(spec_type):
    config_type = get_kind(spec_type()).config_type
    assert {field.name for field in fields(config_type)} == {field.name for field in fields(spec_type)}
