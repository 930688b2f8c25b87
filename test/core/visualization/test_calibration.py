import numpy as np

from georeformer_core.geometry.polyline import resample
from georeformer_core.lane_graph import LineType
from georeformer_core.visualization.calibration import compute_ipm_image, project_to_ipm


def test_solid_boundaries_lie_on_lane_markings_in_ipm_image(frame):
    ipm_image, _ = compute_ipm_image(*frame.read_cameras())
    points = np.concatenate(
        [
            resample(boundary.points, 99)
            for segment in frame.labels.segments
            for boundary in (segment.left, segment.right)
            if boundary.type == LineType.SOLID
        ]
    )
    ranges_m = np.linalg.norm(points, axis=1)
    points = points[(ranges_m > 8) & (ranges_m < 16)]

    def sample_median_brightness(points_m):
        u, v = project_to_ipm(points_m).round().astype(int).T
        return np.median(ipm_image[v, u, 0])

    assert sample_median_brightness(points) > 170
    assert sample_median_brightness(points + np.array([0.3, 0.3, 0])) < 170
