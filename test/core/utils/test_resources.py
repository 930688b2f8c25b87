import math
import os
from unittest import mock

import pytest

from georeformer_core.utils import resources


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/pod/app", {"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "max 100000"}, 2),
        (
            "4:memory:/\n3:cpu,cpuacct:/docker/1",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            0.5,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        ("", {}, math.inf),
    ],
)
def test_the_quota_is_the_smallest_of_the_cgroup_hierarchy(tmp_path, membership, files, expected):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert resources.read_cpu_quota(tmp_path, tmp_path / "membership") == expected


def test_a_quota_limits_the_openmp_threads_and_spinning_is_short(monkeypatch):
    monkeypatch.setattr(resources, "read_cpu_quota", lambda: 0.5)
    with mock.patch.dict(os.environ, clear=True):
        resources.configure_process_environment()
        assert os.environ["OMP_NUM_THREADS"] == "1"
        assert int(os.environ["GOMP_SPINCOUNT"]) < 10_000


def test_environment_variables_of_the_user_are_kept(monkeypatch):
    monkeypatch.setattr(resources, "read_cpu_quota", lambda: 0.5)
    variables = {
        "OMP_NUM_THREADS": "7",
        "OMP_WAIT_POLICY": "ACTIVE",
        "TORCHINDUCTOR_CACHE_DIR": "mine",
    }
    with mock.patch.dict(os.environ, variables, clear=True):
        resources.configure_process_environment()
        assert dict(os.environ) == variables
