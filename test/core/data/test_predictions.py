import pickle
import shutil
from collections import OrderedDict

import numpy as np
import pytest

from georeformer_core import InputError, LaneGraph
from georeformer_core.data.frame_lists import FrameKey
from georeformer_core.data.openlane_schema import serialize_predictions
from georeformer_core.data.predictions import PredictionRecord, read_predictions, write_predictions
from support.examples import collect_points, make_street

STREET_KEY = FrameKey("val", "00001", "315969117549927221")
EMPTY_KEY = FrameKey("val", "00001", "2")


def write_street_predictions(path):
    write_predictions([PredictionRecord(STREET_KEY, make_street())], path, "method")
    return path


def get_segment_attributes(graph):
    return [
        (segment.id, segment.confidence, segment.left.type, segment.right.type)
        for segment in graph.segments
    ]


@pytest.mark.parametrize("suffix", [".pkl", ".jsonl"])
def test_predictions_round_trip(tmp_path, suffix):
    path, expected = tmp_path / f"predictions{suffix}", make_street()
    records = [PredictionRecord(STREET_KEY, expected), PredictionRecord(EMPTY_KEY, LaneGraph())]
    write_predictions(records, path, "method")

    graphs = read_predictions(path)

    assert list(graphs) == [STREET_KEY, EMPTY_KEY]
    assert graphs[EMPTY_KEY].topology.shape == (0, 0)
    actual = graphs[STREET_KEY]
    np.testing.assert_allclose(collect_points(actual), collect_points(expected), atol=1e-6)
    np.testing.assert_array_equal(actual.topology, expected.topology)
    assert get_segment_attributes(actual) == get_segment_attributes(expected)


def test_submission_does_not_reference_numpy_2_modules(tmp_path):
    assert b"_core" not in write_street_predictions(tmp_path / "predictions.pkl").read_bytes()


def test_submission_loads_with_standard_pickle(tmp_path):
    submission = pickle.loads(write_street_predictions(tmp_path / "predictions.pkl").read_bytes())
    predictions = submission["results"][tuple(STREET_KEY)]["predictions"]
    np.testing.assert_array_equal(
        predictions["lane_segment"][1]["centerline"], make_street().segments[1].centerline
    )
    assert predictions["topology_lste"].shape == (4, 0)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_third_party_submission_with_numpy_types_loads(tmp_path, protocol):
    predictions = serialize_predictions(make_street())
    predictions["topology_lsls"] = np.asfortranarray(predictions["topology_lsls"].astype(">f2"))
    predictions["lane_segment"][0].update(
        confidence=np.float32(0.5), left_laneline_type=np.int64(2)
    )
    submission = {"results": {tuple(STREET_KEY): {"predictions": predictions}}}
    path = tmp_path / "predictions.pkl"
    path.write_bytes(pickle.dumps(submission, protocol))

    graph = read_predictions(path)[STREET_KEY]

    assert (graph.segments[0].confidence, graph.segments[0].left.type) == (0.5, 2)
    np.testing.assert_array_equal(graph.topology, make_street().topology)


@pytest.mark.parametrize("key", ["confidence", "area", "topology_lsls", "centerline"])
def test_misspelled_key_that_affects_scores_is_rejected(tmp_path, key):
    path = write_street_predictions(tmp_path / "predictions.jsonl")
    path.write_text(path.read_text().replace(f'"{key}"', f'"{key}s"'))
    with pytest.raises(InputError, match=f"line 1: .*{key}: Field required"):
        read_predictions(path)


@pytest.mark.parametrize(
    ("suffix", "message"), [(".pkl", "truncated"), (".jsonl", "line 1: Invalid JSON")]
)
def test_truncated_file_is_rejected(tmp_path, suffix, message):
    path = write_street_predictions(tmp_path / f"predictions{suffix}")
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match=message):
        read_predictions(path)


def test_pickle_cannot_execute_code(tmp_path):
    class DirectoryRemover:
        def __reduce__(self):
            return shutil.rmtree, (str(tmp_path),)

    path = tmp_path / "predictions.pkl"
    path.write_bytes(pickle.dumps(DirectoryRemover()))
    with pytest.raises(InputError, match=r"predictions\.pkl: references shutil\.rmtree"):
        read_predictions(path)
    assert tmp_path.exists()


class ObjectArrayFromBuffer:
    """Pickles as an array of object pointers, by passing a forged dtype to `_frombuffer`."""

    def __reduce__(self):
        from_buffer = np.zeros(1).__reduce_ex__(5)[0]
        forged_dtype = OrderedDict()
        forged_dtype.dtype = "O"
        return from_buffer, (bytes(8), forged_dtype, (1,), "C")


@pytest.mark.parametrize(
    "content", [np.array([None]), ObjectArrayFromBuffer()], ids=["object dtype", "forged dtype"]
)
def test_pickle_with_object_array_is_rejected(tmp_path, content):
    path = tmp_path / "predictions.pkl"
    path.write_bytes(pickle.dumps(content))
    with pytest.raises(InputError, match=r"predictions\.pkl: contains an array of dtype object"):
        read_predictions(path)
