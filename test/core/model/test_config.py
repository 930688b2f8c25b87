import pytest
from pydantic import ValidationError

from georeformer_core.model.config import (
    BevConfig,
    BevFormerConfig,
    DecoderConfig,
    ImageConfig,
    IpmConfig,
    ModelConfig,
)


@pytest.mark.parametrize(
    "config_class", [ImageConfig, BevConfig, BevFormerConfig, IpmConfig, DecoderConfig, ModelConfig]
)
def test_every_field_has_a_description(config_class):
    fields = config_class.model_fields
    assert [name for name in fields if not (fields[name].description or "").endswith(".")] == []


def test_ipm_encoder_rejects_a_grid_that_is_not_a_multiple_of_four():
    with pytest.raises(ValidationError, match=r"bev\.rows is 6 .* multiples of 4"):
        ModelConfig(encoder={"kind": "ground"}, bev={"rows": 6})


@pytest.mark.parametrize("fields", [{"encoder": {"kind": "ground"}}, {"images": {"crop": "road"}}])
def test_lanesegnet_faults_require_bevformer_and_the_whole_image(fields):
    with pytest.raises(ValidationError, match="lanesegnet_faults requires"):
        ModelConfig(lanesegnet_faults=True, **fields)
