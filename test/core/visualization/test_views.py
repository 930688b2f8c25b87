import numpy as np

from georeformer_core.visualization.strokes import Stroke
from georeformer_core.visualization.views import draw_camera_view, draw_top_view
from support.examples import make_small_rig


def make_red_stroke(start, end, width_m):
    return Stroke("test", (255, 0, 0), width_m, np.array([[start, end]], float))


def find_red_pixels(image):
    """Return the (n, 2) coordinates of the red pixels as (u, v)."""
    rows, columns = np.nonzero((image[..., 0] > 200) & (image[..., 1] < 50))
    return np.stack([columns, rows], axis=1)


def test_top_view_maps_x_to_up_and_y_to_left():
    point = make_red_stroke((30, 10, 0), (30, 10, 0), width_m=0.5)
    image = draw_top_view([point], 1040)  # 10 pixels per meter, with the origin at (260, 520)
    np.testing.assert_allclose(find_red_pixels(image).mean(axis=0), (160, 220), atol=1)


def test_camera_view_clips_line_that_extends_behind_camera():
    camera = make_small_rig().cameras[0]
    line = make_red_stroke((-30, 1, 0), (30, 1, 0), width_m=0.2)
    black_image = np.zeros((camera.height_px, camera.width_px, 3), np.uint8)

    red_pixels = find_red_pixels(draw_camera_view([line], black_image, camera, camera.size_px))

    # Without clipping, the endpoint behind the camera would project above the horizon.
    u, v, depth = camera.image_from_ego @ [30, 1, 0, 1]
    topmost_pixel = red_pixels[red_pixels[:, 1].argmin()]
    np.testing.assert_allclose(topmost_pixel, (u / depth, v / depth), atol=2.5)
    assert red_pixels[:, 1].max() == camera.height_px - 1
