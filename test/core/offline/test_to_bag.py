from support.command import run_command


def run_to_bag(root, segment, bag_directory):
    options = "--data", root, "--split", "val", "--segment", segment, "--out", bag_directory
    return run_command("to-bag", *options)


def test_missing_image_is_reported_and_leaves_no_output(dataset_copy, tmp_path):
    image_path = max(dataset_copy.rglob("*.jpg"))
    image_path.unlink()
    assert str(image_path) in run_to_bag(dataset_copy, "00001", tmp_path / "bag")
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_unknown_segment_error_lists_the_segments(simulated_root, tmp_path):
    assert "Directories found: 00000, 00001" in run_to_bag(simulated_root, "7", tmp_path / "bag")


def test_existing_bag_is_not_overwritten(simulated_root, tmp_path):
    assert run_to_bag(simulated_root, "00000", tmp_path / "bag") is None
    assert "already exists" in run_to_bag(simulated_root, "00000", tmp_path / "bag")
