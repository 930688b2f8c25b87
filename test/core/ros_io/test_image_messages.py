from types import SimpleNamespace

import numpy as np
import pytest

from georeformer_core import InputError
from georeformer_core.ros_io.image_messages import read_image
from georeformer_core.utils.images import encode_image

R, G, B = 200, 100, 30
Y, U, V = 121, 82, 177  # the same color under BT.601
EXPECTED_IMAGE = np.full((6, 8, 3), (R, G, B))
# The bytes of a 2 x 2 pixel block of that color, by encoding.
BLOCKS = {
    "rgb8": [[R, G, B] * 2] * 2,
    "bgr8": [[B, G, R] * 2] * 2,
    "rgba8": [[R, G, B, 9] * 2] * 2,
    "bgra8": [[B, G, R, 9] * 2] * 2,
    "bayer_rggb8": [[R, G], [G, B]],
    "bayer_bggr8": [[B, G], [G, R]],
    "bayer_gbrg8": [[G, B], [R, G]],
    "bayer_grbg8": [[G, R], [B, G]],
    "yuv422": [[U, Y, V, Y]] * 2,
    "yuv422_yuy2": [[Y, U, Y, V]] * 2,
}


def make_rows(encoding):
    """Return the byte rows of `EXPECTED_IMAGE` in `encoding`."""
    return np.tile(np.uint8(BLOCKS[encoding]), (3, 4))


def make_image_message(encoding, row_padding=0):
    rows = np.pad(make_rows(encoding), ((0, 0), (0, row_padding)))
    return SimpleNamespace(
        encoding=encoding, height=6, width=8, step=rows.shape[1], data=rows.tobytes()
    )


@pytest.mark.parametrize("row_padding", [0, 5])
@pytest.mark.parametrize("encoding", BLOCKS)
def test_raw_image_converts_to_rgb(encoding, row_padding):
    image = read_image(make_image_message(encoding, row_padding))
    np.testing.assert_allclose(image, EXPECTED_IMAGE, atol=2)


@pytest.mark.parametrize(
    ("field", "value", "error_message"),
    [("encoding", "32FC1", "'32FC1' is not supported"), ("height", 7, "144 bytes")],
)
def test_invalid_raw_image_is_rejected(field, value, error_message):
    message = make_image_message("rgb8")
    setattr(message, field, value)
    with pytest.raises(InputError, match=error_message):
        read_image(message)


def test_compressed_bayer_image_is_demosaiced():
    png = encode_image(make_rows("bayer_grbg8"), "PNG")
    image = read_image(SimpleNamespace(format="bayer_grbg8; png compressed ", data=png))
    np.testing.assert_array_equal(image, EXPECTED_IMAGE)


def test_unpadded_image_equals_cv_bridge():
    bridge = pytest.importorskip("cv_bridge").CvBridge()
    from sensor_msgs.msg import Image

    data = np.random.default_rng(0).bytes(6 * 24)
    message = Image(encoding="bgr8", height=6, width=8, step=24, data=data)
    expected = bridge.imgmsg_to_cv2(message, "bgr8")[..., ::-1]
    np.testing.assert_array_equal(read_image(message), expected)
