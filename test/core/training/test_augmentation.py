import numpy as np
import pytest
import torch

from georeformer_core.inference.preprocessing import get_preprocessor
from georeformer_core.training.augmentation import (
    apply_grid_mask,
    distort_colors,
    drop_cameras,
    vary_exposure,
)
from support.examples import make_small_rig, make_tiny_config


def test_color_distortion_rarely_leaves_an_image_unchanged():
    rng, image = np.random.default_rng(0), np.full((2, 2, 3), (200, 100, 50), np.float32)
    pixels = np.array([distort_colors(image, rng)[0, 0] for _ in range(400)])
    is_unchanged = np.isclose(pixels, image[0, 0], atol=0.01).all(axis=1)
    assert 0.01 < is_unchanged.mean() < 0.08  # the expected fraction is 1 in 27


def test_grid_mask_is_shared_by_all_cameras_and_has_the_expected_area():
    rng = np.random.default_rng(0)
    masked = torch.stack([apply_grid_mask(torch.ones(2, 80, 100, 3), rng) for _ in range(200)])
    assert torch.equal(masked[:, 0], masked[:, 1])
    assert 1 - masked.mean() == pytest.approx(0.7 / 4, abs=0.04)


def test_exposure_differs_between_cameras_and_is_monotonic():
    ramp = np.arange(20, 180, dtype=np.uint8)[None, :, None].repeat(3, axis=2)
    first, second = vary_exposure([ramp, ramp], np.random.default_rng(0))
    assert not np.array_equal(first, second)
    assert (np.diff(first.astype(int), axis=1) >= 0).all()


def test_drop_cameras_keeps_each_remaining_crop_with_its_camera():
    preprocessor = get_preprocessor(make_tiny_config("ground"), make_small_rig())
    crops = {name: np.zeros((4, 4, 3)) for name in preprocessor.rig.names}
    reduced, remaining = drop_cameras(preprocessor, [*crops.values()], np.random.default_rng(0))
    assert len(crops) - len(remaining) in (1, 2)
    assert all(crops[name] is crop for name, crop in zip(reduced.rig.names, remaining, strict=True))
