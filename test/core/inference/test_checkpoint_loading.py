import shutil

import numpy as np
import torch

from georeformer_core.inference.checkpoint_loading import load_checkpoint_safely
from georeformer_core.inference.hub import BUNDLED_MODEL_PATH


class ConfigDict(dict):
    """A dict subclass like the one in mmcv's checkpoints."""


class CreatesDirectoryOnUnpickling:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return shutil.copytree, (str(BUNDLED_MODEL_PATH.parent), self.path)


def test_objects_outside_the_allowlist_are_stubbed_and_not_executed(tmp_path):
    metadata = {
        "best": np.float64(0.3),
        "config": ConfigDict(a=ConfigDict(b=1, c=2)),
        "hook": CreatesDirectoryOnUnpickling(tmp_path / "executed"),
        "array": np.arange(3),
    }
    path = tmp_path / "checkpoint.pth"
    torch.save({"meta": metadata, "state_dict": {"weight": torch.ones(2)}}, path)
    assert load_checkpoint_safely(path)["state_dict"]["weight"].tolist() == [1, 1]
    assert list(tmp_path.iterdir()) == [path]
