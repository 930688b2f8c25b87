import json

import pytest

from georeformer_core import InputError
from georeformer_core.data.openlane import DataSet


def test_frame_list_assigns_segment_to_another_split(simulated_root, tmp_path):
    first_key, second_key = DataSet(simulated_root, "val", "00001").keys[:2]
    # All three spellings of a frame name, out of order, and with a duplicate.
    frame_names = [
        f"{second_key.timestamp}.json",
        f"{first_key.timestamp}-ls.json",
        int(first_key.timestamp),
    ]
    frame_list = tmp_path / "frames.json"
    frame_list.write_text(json.dumps({"train": {"00001": frame_names}}), "utf-8-sig")
    dataset = DataSet(simulated_root, "train", frames=frame_list)
    assert [frame.key for frame in dataset] == [first_key, second_key]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"train": {}}, "has no split 'val'"),
        ({"val": {}}, "lists no frames"),
        ({"val": {"7": ["1.json"]}}, "segment 7 is not in"),
        ({"val": {"00000": ["1.json"]}}, "1 of the listed frames are not in the data set"),
        ({"val": {"00000": ["a.jpg"]}}, "'a.jpg' is not a frame name"),
        ({"val": ["00000"]}, "Expected the format"),
    ],
)
def test_invalid_frame_list_is_rejected(simulated_root, tmp_path, content, message):
    frame_list = tmp_path / "frames.json"
    frame_list.write_text(json.dumps(content))
    with pytest.raises(InputError, match=f"frames.json: .*{message}"):
        DataSet(simulated_root, "val", frames=frame_list)
