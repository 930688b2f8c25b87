import os

import pytest

from georeformer_core import InputError
from georeformer_core.utils import parallel


@pytest.fixture(autouse=True)
def use_two_cores(monkeypatch):
    monkeypatch.setattr(parallel, "count_cores", lambda: 2)


def test_map_frames_runs_in_worker_processes_and_preserves_the_order():
    results = list(parallel.map_frames(lambda n: (n * n, os.getpid()), range(99), ""))
    assert [square for square, _ in results] == [n * n for n in range(99)]
    assert os.getpid() not in {process for _, process in results}


def test_map_frames_reraises_an_input_error_from_a_worker():
    def fail_on_frame_70(index):
        if index == 70:
            raise InputError("frame 70")

    with pytest.raises(InputError, match=r"^frame 70$"):
        list(parallel.map_frames(fail_on_frame_70, range(99), ""))
