import pytest
import torch

from georeformer_core.hdmap import segment_map
from georeformer_core.lane_graph import LineType
from georeformer_core.model.ipm_encoder import compute_ipm_image
from support.training import load_batch, make_data_module

NO_AUGMENTATION = "augmentation.ego=null", "augmentation.exposure=false"


def load_epoch(root, *overrides):
    """Return the first epoch of the `finetune` recipe as one batch."""
    data_module = make_data_module(root, "data.validation_split=null", *overrides)
    dataset, _ = data_module.build_datasets()
    return load_batch(dataset, data_module.recipe, [(0, index) for index in range(len(dataset))])


def compute_ipm_images(batch):
    return compute_ipm_image(batch.inputs, 256, 512)


def measure_paint_contrast(ipm_images, targets):
    """Return the mean brightness on solid boundaries, minus that on their lanes' centerlines."""
    grid = targets.lines_m[..., :2].flatten(2, 3) / torch.tensor([51.2, 25.6])
    brightness = torch.nn.functional.grid_sample(ipm_images[:, :1], grid, align_corners=False)
    brightness = brightness[:, 0].unflatten(-1, (3, -1))
    is_solid = targets.boundary_types == LineType.SOLID
    return float((brightness[:, :, 1:] - brightness[:, :, :1])[is_solid].mean())


def test_long_validation_split_is_subsampled(simulated_root):
    data_module = make_data_module(simulated_root, "data.split=val", "data.max_validation_frames=2")
    assert list(map(len, data_module.build_datasets())) == [6, 2]


def test_short_epoch_samples_from_all_frames(six_camera_data):
    overrides = "data.max_epoch_frames=2", *NO_AUGMENTATION
    data_module = make_data_module(six_camera_data["right"], *overrides)
    dataset, _ = data_module.build_datasets()
    names = load_batch(dataset, data_module.recipe, [(epoch, 0) for epoch in range(20)]).names
    assert (len(dataset), len(set(names))) == (2, 4)


def test_cached_images_equal_decoded_images(six_camera_data):
    cached = load_epoch(six_camera_data["right"], "data.cache_gib=1")
    decoded = load_epoch(six_camera_data["right"], "data.cache_gib=0")
    assert torch.equal(cached.inputs.images, decoded.inputs.images)


def test_left_hand_data_is_mirrored_to_right_hand_traffic(six_camera_data):
    right = load_epoch(six_camera_data["right"], *NO_AUGMENTATION)
    left = load_epoch(six_camera_data["left"], *NO_AUGMENTATION)
    assert (compute_ipm_images(right) - compute_ipm_images(left)).abs().mean() < 1e-3
    torch.testing.assert_close(left.targets.lines_m, right.targets.lines_m, atol=1e-3, rtol=0)
    assert torch.equal(left.targets.boundary_types, right.targets.boundary_types)


@pytest.mark.parametrize("side", ["right", "left"])
def test_ego_augmentation_keeps_labels_on_the_road_markings(six_camera_data, side):
    root = six_camera_data[side]
    recorded = load_epoch(root, *NO_AUGMENTATION)
    augmented = load_epoch(root, *NO_AUGMENTATION, "augmentation.ego={x_m: 8, y_m: 5, yaw_deg: 40}")
    recorded_images, augmented_images = map(compute_ipm_images, (recorded, augmented))
    expected = measure_paint_contrast(recorded_images, recorded.targets)
    assert measure_paint_contrast(augmented_images, augmented.targets) > 0.6 * expected > 0
    assert measure_paint_contrast(recorded_images, augmented.targets) < 0.4 * expected


def test_tilt_changes_the_images_but_not_the_labels(six_camera_data):
    root = six_camera_data["right"]
    level = load_epoch(root, *NO_AUGMENTATION, "augmentation.ego={}")
    tilted = load_epoch(root, *NO_AUGMENTATION, "augmentation.ego={tilt_deg: 1}")
    assert torch.equal(tilted.targets.lines_m, level.targets.lines_m)
    assert (compute_ipm_images(tilted) - compute_ipm_images(level)).abs().mean() > 0.01


def test_ego_augmentation_skips_segments_without_a_map_and_warns(dataset_copy, caplog):
    for path in dataset_copy.rglob(segment_map.FILE_NAME):
        path.unlink()
    augmented = load_epoch(dataset_copy, "data.split=val")
    assert "augmentation.ego skips 6 of 6 frames" in caplog.text
    recorded = load_epoch(dataset_copy, "data.split=val", *NO_AUGMENTATION)
    assert torch.equal(augmented.targets.lines_m, recorded.targets.lines_m)
