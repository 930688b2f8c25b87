import pytest

from georeformer_core import InputError
from georeformer_core.utils.schema import parse_yaml


@pytest.mark.parametrize(
    "text",
    ["{a: " * 1000 + "}" * 1000, "[" * 40 + "]" * 40, "&self {a: *self}"],
    ids=["1000 mappings", "40 lists", "cycle"],
)
def test_deeply_nested_yaml_raises_input_error(text):
    with pytest.raises(InputError, match=r"recipe\.yaml: is nested more than 32 levels"):
        parse_yaml(text, "recipe.yaml")


def test_yaml_at_the_nesting_limit_is_parsed():
    assert str(parse_yaml("[" * 32 + "1" + "]" * 32, "")) == "[" * 32 + "1" + "]" * 32
