import pytest

from georeformer_core.data.frame_lists import FrameKey
from georeformer_core.data.lane_table import LaneTable
from georeformer_core.evaluation.matching import match_frame
from georeformer_core.evaluation.report import build_report
from support.examples import DASHED, make_graph, make_segment


@pytest.fixture(scope="module")
def frame_matches():
    """Four frames with a near and a far lane segment, of which 2, 1, 1 and 0 are detected."""
    near, far = make_segment(0, (0, 0), (10, 0)), make_segment(1, (35, 0), (45, 0))
    near_with_wrong_type = make_segment(0, (0, 0), (10, 0), left=DASHED)
    labels = LaneTable.from_graph(make_graph([near, far]))
    return [
        match_frame(labels, LaneTable.from_graph(make_graph(predictions)))
        for predictions in ([near, far], [near_with_wrong_type], [near], [])
    ]


@pytest.fixture(scope="module")
def report(frame_matches):
    """The report with each frame in a separate segment, which is named after its index."""
    return build_report(
        {FrameKey("val", str(index), "1"): matches for index, matches in enumerate(frame_matches)}
    )


def test_boundary_type_accuracy_covers_matched_lane_segments(report):
    assert report.boundary_type_accuracy == 100 * 7 / 8


def test_scores_are_broken_down_by_range(report):
    lane_aps = [scores["AP_ls"] for scores in report.by_distance.values()]
    assert lane_aps == pytest.approx([100 * 8 / 11, None, 100 * 3 / 11])


def test_worst_frames_are_sorted_by_ascending_score(report):
    frame_names = [score.frame for score in report.worst_frames]
    assert frame_names == ["val/3/1", "val/1/1", "val/2/1", "val/0/1"]


def test_confidence_interval_contains_score(report):
    lower_bound, upper_bound = report.interval_95["AP_ls"]
    assert 0 < lower_bound < report.scores.AP_ls < upper_bound < 100


def test_single_segment_has_no_confidence_interval(frame_matches):
    report = build_report(
        {FrameKey("val", "0", str(index)): matches for index, matches in enumerate(frame_matches)}
    )
    assert report.interval_95 is None
    assert "needs at least two segments" in str(report)


def test_json_report_has_documented_keys(report):
    fields = report.to_dict()
    assert list(fields) == [
        *("mAP", "AP_ls", "AP_ped", "TOP_lsls", "frames", "segments"),
        *("interval_95", "by_distance", "boundary_type_accuracy", "worst_frames"),
    ]
    assert list(fields["by_distance"]) == ["0-15 m", "15-30 m", "30+ m"]
    assert list(fields["worst_frames"][0]) == ["frame", "AP_ls", "lanes"]


def test_text_report_shows_dash_for_scores_without_ground_truth(report):
    (row,) = (line for line in str(report).splitlines() if line.startswith("Range 0-15 m"))
    mean_ap, lane_ap, crossing_ap, _ = row.split()[-4:]
    assert (mean_ap, lane_ap, crossing_ap) == ("-", "72.73", "-")
