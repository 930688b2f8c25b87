"""Simulated data sets with small images, which are fast to write and to read."""

from georeformer_core.data.openlane import DataSet
from georeformer_core.simulation.dataset import simulate_dataset
from georeformer_core.simulation.scene_config import SceneConfig
from support.examples import make_small_rig


def simulate_small(root, scenes=1, frames=1, seed=3, rate_hz=1.0, **options):
    """Write the split val and return it. `options` are those of `SceneConfig`."""
    config = SceneConfig(**{"rig": make_small_rig(downscale=4)} | options)
    simulate_dataset(root, "val", scenes, frames, seed, rate_hz, config)
    return DataSet(root, "val")
