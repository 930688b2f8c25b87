from georeformer_core.utils.timing import Stopwatch


def test_lap_starts_where_the_previous_lap_ended(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("time.perf_counter", iter([1.0, 3.0, 7.0]).__next__)
        stopwatch = Stopwatch()
        stopwatch.lap("first")
        stopwatch.lap("second")
    assert stopwatch.seconds == {"first": [2], "second": [4]}
