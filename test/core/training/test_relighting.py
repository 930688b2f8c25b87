import torch

from georeformer_core.model.config import BevConfig
from georeformer_core.model.views import get_ipm_size
from georeformer_core.training.relighting import RandomRelighting


def test_relighting_changes_most_images_and_does_not_move_road_markings():
    bev = BevConfig(rows=8, columns=16, ground_z=0)
    images = torch.full((64, *get_ipm_size(bev), 3), 0.3)
    images[:, 10:12] = 0.9
    relit = RandomRelighting(bev, torch.device("cpu"))(images, seed=1)
    assert 0 <= relit.min() <= relit.max() <= 1
    assert 0.7 < (relit != images).flatten(1).any(dim=1).float().mean() < 1
    brightest_rows = relit.mean(dim=(2, 3)).argmax(dim=1)
    assert set(brightest_rows.tolist()) <= {10, 11}
