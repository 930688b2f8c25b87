from georeformer_core import LaneGraph
from georeformer_core.visualization.overlay import draw_notice, draw_overlay
from support.examples import make_noise_images, make_small_rig, make_street


def test_labels_add_a_top_view_panel():
    rig = make_small_rig()
    images = make_noise_images(rig)
    single_camera_rig = rig.select_cameras(rig.names[:1])
    unlabeled = draw_overlay(images, single_camera_rig, LaneGraph(), height_px=200)
    labeled = draw_overlay(images, rig, make_street(), labels=make_street(), height_px=200)
    assert labeled.width - unlabeled.width == 100


def test_notice_has_size_of_unlabeled_overlay():
    overlay = draw_overlay({}, make_small_rig(), LaneGraph(), height_px=200)
    assert draw_notice("UNAVAILABLE", "no images", height_px=200).size == overlay.size
