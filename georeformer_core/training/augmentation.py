"""Data augmentation of images, of the rig and of the ego frame."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from georeformer_core.geometry.camera import Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.inference.preprocessing import Preprocessor
from georeformer_core.training.recipe import EgoAugmentationConfig
from georeformer_core.utils.types import Pixels

_GRID_MASK_PROBABILITY = 0.7
_SECOND_CAMERA_DROP_PROBABILITY = 0.25


def distort_colors(image: Pixels, rng: np.random.Generator) -> Pixels:
    """Apply photometric distortion to a float32 RGB image with values from 0 to 255.

    Brightness, contrast, saturation, hue and channel order each change with probability 0.5.
    The result is not clipped.
    """

    def sample_parameter(low: float, high: float, neutral: float) -> np.float32:
        return np.float32(rng.uniform(low, high) if rng.random() < 0.5 else neutral)

    contrast, is_contrast_first = sample_parameter(0.5, 1.5, 1), rng.random() < 0.5
    image = (image + sample_parameter(-32, 32, 0)) * (contrast if is_contrast_first else 1)
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    hsv[..., 1] = hsv[..., 1] * sample_parameter(0.5, 1.5, 1)
    hsv[..., 0] = (hsv[..., 0] + sample_parameter(-18, 18, 0)) % 360
    image = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB) * (1 if is_contrast_first else contrast)
    return image[..., rng.permutation(3)] if rng.random() < 0.5 else image


def vary_exposure(images: Sequence[Pixels], rng: np.random.Generator) -> list[Pixels]:
    """Apply one random saturation, white balance and gamma to all images, and a gain to each."""
    saturation, gamma = rng.normal(1, 0.2), rng.lognormal(0, 0.15)
    gains = rng.lognormal(0, 0.15) * rng.lognormal(0, 0.04, (3, 1))
    color_matrix = gains * (saturation * np.eye(3) + (1 - saturation) / 3)
    tone_curve = (255 * np.linspace(0, 1, 256) ** gamma).round().astype(np.uint8)
    return [
        cv2.LUT(cv2.transform(pixels, rng.lognormal(0, 0.08) * color_matrix), tone_curve)
        for pixels in (image.astype(np.uint8, copy=False) for image in images)
    ]


def apply_grid_mask(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply GridMask (Chen et al., 2020), with one mask for all images (..., height, width, 3)."""
    if rng.random() >= _GRID_MASK_PROBABILITY:
        return images
    height, width = images.shape[-3:-1]
    period = int(rng.integers(2, max(height, 3)))
    row_mask, column_mask = (
        (torch.arange(size) + int(rng.integers(period))) % period < period // 2
        for size in (height, width)
    )
    return images.masked_fill((row_mask[:, None] & column_mask)[..., None], 0)


def drop_cameras(
    preprocessor: Preprocessor, crops: Sequence[Pixels], rng: np.random.Generator
) -> tuple[Preprocessor, list[Pixels]]:
    """Remove one or two random cameras, as the node removes failed ones. At least one remains.

    Returns:
        The preprocessor and the crops of the remaining cameras.
    """
    rig = preprocessor.rig
    drop_count = 2 if rng.random() < _SECOND_CAMERA_DROP_PROBABILITY else 1
    order = rng.permutation(len(rig.cameras)).tolist()
    indices = sorted(order[min(drop_count, len(order) - 1) :])
    rig = rig.select_cameras(rig.names[index] for index in indices)
    reduced = Preprocessor(preprocessor.config, rig, preprocessor.rig_from_ego)
    return reduced, [crops[index] for index in indices]


def sample_ego_motion(
    config: EgoAugmentationConfig, rig: Rig, rng: np.random.Generator
) -> tuple[Pose, Pose]:
    """Return a planar displacement of the ego frame, and a tilt about the cameras' center.

    The labels follow the displacement. They do not follow the tilt, which models the body's
    pitch and roll on its suspension.
    """
    x_m, y_m, yaw_deg = rng.uniform(-1, 1, 3) * [config.x_m, config.y_m, config.yaw_deg]
    rotation = Rotation.from_rotvec([*rng.normal(0, config.tilt_deg, 2), 0], degrees=True)
    center = np.mean([camera.ego_from_camera.translation for camera in rig.cameras], axis=0)
    tilt = Pose(rotation.as_matrix(), center - rotation.apply(center))
    return Pose.planar(x_m, y_m, np.radians(yaw_deg)), tilt
