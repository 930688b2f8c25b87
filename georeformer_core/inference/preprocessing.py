"""Converts camera images and a rig into the network's input.

Training, `georeformer predict` and the ROS node share this preprocessing.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import torch

from georeformer_core.geometry.camera import Camera, Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.inference.crop_window import CropWindow, get_crop_window
from georeformer_core.model import lanesegnet_faults
from georeformer_core.model.config import ModelConfig
from georeformer_core.model.inputs import NetworkInput, Views
from georeformer_core.model.network import get_encoder_class
from georeformer_core.utils.errors import CameraError, InputError
from georeformer_core.utils.images import Image
from georeformer_core.utils.types import Floats, Pixels

_OPPOSITE_SIDES = {"left": "right", "right": "left"}


class Preprocessor:
    """Precomputes everything that depends only on the model and the rig. Call it on each frame.

    The network works in the model's frame, which always has right-hand traffic and has the road at
    `config.bev.ground_z`.

    Args:
        config: The model's configuration.
        rig: The calibration of the cameras.
        rig_from_ego: An augmentation that displaces the output frame relative to the rig.

    Attributes:
        rig: The rig with its cameras in input order: those in `config.cameras` in that order, then
            the others sorted by name.
        windows: Each camera's crop, in input order.
        projections: (cameras, 3, 4) projection matrices from the model's frame to image
            coordinates that range from 0 to 1 across the padded image.
        rig_from_model_m: (3,) translation from the model's frame to the rig's, in meters.
        mirrored: The rig is in left-hand traffic, so the model's frame is mirrored in y.
        flips_images: The images are flipped horizontally as part of that mirroring.

    Raises:
        InputError: The model does not support a camera's name, or no camera sees the road.
    """

    def __init__(
        self,
        config: ModelConfig,
        rig: Rig,
        rig_from_ego: Pose | None = None,
    ) -> None:
        self.config, self.rig_from_ego = config, rig_from_ego
        check_cameras(config, rig.names)
        known_names = [name for name in config.cameras if name in rig.names]
        self.rig = rig.select_cameras(known_names + sorted(set(rig.names) - set(known_names)))
        self.windows = [
            get_crop_window(camera, rig.ground_z, config.images) for camera in self.rig.cameras
        ]
        self.rig_from_model_m = np.array([0, 0, rig.ground_z - config.bev.ground_z], np.float32)
        self.mirrored = rig.traffic_side == "left"
        # Without a backbone the encoder only samples pixels, so mirrored projections suffice.
        self.flips_images = self.mirrored and config.encoder.has_trainable_backbone

        projections = [self._compute_projection(window.camera) for window in self.windows]
        self.projections = torch.tensor(np.stack(projections)).float()
        self._views = self._compute_views()
        self._camera_ids = torch.tensor([self._find_camera_ids()])

    def __call__(
        self,
        images: Mapping[str, Image],
        pose: Pose | None = None,
        executor: Executor | None = None,
    ) -> NetworkInput:
        """Preprocess one frame.

        Args:
            images: JPEG or PNG bytes, or a uint8 RGB array, for each camera name of the rig.
            pose: The transform from the vehicle to the world. Only a model with
                `lanesegnet_faults` reads it. The default is the identity.
            executor: A thread pool that processes the images in parallel.

        Returns:
            A batch of one.

        Raises:
            InputError: A camera of the rig has no image.
            CameraError: An image cannot be decoded, or its size differs from its calibration.
        """
        return self.build_input(self.crop_images(images, executor), pose)

    def validate_images(self, images: Mapping[str, Image]) -> list[Image]:
        """Check that each camera has an image of its calibrated size, and return them in order."""
        if missing_names := [name for name in self.rig.names if name not in images]:
            raise InputError(
                f"there is no image for {', '.join(missing_names)}, but every camera of the rig "
                "needs one. To run without a camera, remove it with Rig.select_cameras."
            )
        for name, window in zip(self.rig.names, self.windows, strict=True):
            with camera_error_context(name):
                window.check_image_size(images[name])
        return [images[name] for name in self.rig.names]

    def crop_images(
        self, images: Mapping[str, Image], executor: Executor | None = None
    ) -> list[Pixels]:
        """Apply each camera's `CropWindow`, and return the crops in input order."""

        def crop_image(window: CropWindow, image: Image) -> Pixels:
            with camera_error_context(window.camera.name):
                return window.crop_image(image)

        ordered_images = self.validate_images(images)
        if executor is None:
            return list(map(crop_image, self.windows, ordered_images))
        return list(executor.map(crop_image, self.windows, ordered_images))

    def build_input(self, crops: Sequence[Pixels], pose: Pose | None = None) -> NetworkInput:
        """Flip, normalize and zero-pad the result of `crop_images` into a batch of one."""
        config = self.config.images
        # NumPy is several times faster on flattened image rows than on a last axis of size 3.
        batch = np.zeros((len(crops), config.height_px, config.width_px * 3), np.float32)
        mean, std = np.tile(np.array([config.mean, config.std], np.float32), config.width_px)
        for padded, crop in zip(batch, crops, strict=True):
            crop = crop[:, ::-1] if self.flips_images else crop
            height, row_length = len(crop), crop[0].size
            region = padded[:height, :row_length]
            np.subtract(crop.reshape(height, row_length), mean[:row_length], out=region)
            region /= std[:row_length]
        return self.assemble_input(torch.from_numpy(batch).unflatten(-1, (-1, 3))[None], pose)

    def assemble_input(self, images: torch.Tensor, pose: Pose | None) -> NetworkInput:
        """Add the rig's constant tensors and `pose` to images (1, cameras, height, width, 3)."""
        pose = pose or Pose()
        model_pose = pose.mirror() if self.mirrored else pose
        can_bus = lanesegnet_faults.encode_can_bus(model_pose.rotation)
        return NetworkInput(images, self._camera_ids, self._views, can_bus[None])

    def _compute_projection(self, camera: Camera) -> Floats:
        config = self.config.images
        rig_from_model = np.diag([1.0, -1 if self.mirrored else 1, 1, 1])
        rig_from_model[:3, 3] = self.rig_from_model_m
        if self.rig_from_ego is not None:
            rig_from_model[:3] = self.rig_from_ego.matrix @ rig_from_model
        image_from_model = camera.image_from_ego @ rig_from_model
        if self.flips_images:
            image_from_model[0] = (camera.width_px - 1) * image_from_model[2] - image_from_model[0]
        if self.config.lanesegnet_faults:
            return lanesegnet_faults.normalize_projection(image_from_model, config)
        # Move the origin from the first pixel's center to its corner, then scale to 0..1.
        half_pixel_shift = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
        scale = np.diag([1 / config.width_px, 1 / config.height_px, 1])
        return scale @ half_pixel_shift @ image_from_model

    def _compute_views(self) -> Views:
        config = self.config
        padded_size_px = torch.tensor([config.images.width_px, config.images.height_px])
        extents = torch.tensor([window.camera.size_px for window in self.windows]) / padded_size_px
        if config.lanesegnet_faults:
            extents = torch.ones_like(extents)
        views = get_encoder_class(config).compute_views(config.bev, self.projections, extents)
        if not views.share.any():
            raise InputError(
                "no camera sees the road. Check that each extrinsic maps the camera's optical "
                "frame (x right, y down, z forward) to the vehicle's (x forward, y left, z up)."
            )
        return views

    def _find_camera_ids(self) -> list[int]:
        """Return the index of each camera's embedding. A flipped image uses its mirror camera's."""
        if not self.config.encoder.has_camera_embeddings:
            return list(range(len(self.windows)))
        names = list(self.rig.names)
        if self.flips_images:
            names = [_find_mirrored_camera(name, self.config.cameras) for name in names]
        return [self.config.cameras.index(name) for name in names]


@lru_cache(maxsize=32)
def get_preprocessor(config: ModelConfig, rig: Rig) -> Preprocessor:
    """Return a cached `Preprocessor`, which all frames with this calibration share."""
    return Preprocessor(config, rig)


def check_cameras(config: ModelConfig, names: Sequence[str]) -> None:
    """Raise `InputError` if the encoder has camera embeddings but none for one of `names`."""
    unknown_names = [name for name in names if name not in config.cameras]
    if unknown_names and config.encoder.has_camera_embeddings:
        raise InputError(
            f"this model does not support {', '.join(unknown_names)}: it has camera embeddings "
            f"only for {', '.join(config.cameras)}. Name each camera after the one with a similar "
            "mounting pose, or train a model for this rig."
        )


@contextmanager
def camera_error_context(camera_name: str) -> Iterator[None]:
    """Re-raise an `InputError` as a `CameraError` of the camera `camera_name`."""
    try:
        yield
    except InputError as error:
        raise CameraError(camera_name, str(error)) from error


def _find_mirrored_camera(name: str, candidates: Sequence[str]) -> str:
    """Return the candidate that equals `name` with left and right swapped, or else `name`."""
    swapped = re.sub("left|right", lambda match: _OPPOSITE_SIDES[match[0]], name.lower())
    return next((candidate for candidate in candidates if candidate.lower() == swapped), name)
