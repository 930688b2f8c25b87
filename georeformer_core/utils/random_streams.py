"""Independent random streams, so that `simulate` never generates a town that training used."""

from enum import IntEnum

import numpy as np


class RandomStream(IntEnum):
    """The first word of a seed. Changing a value changes the simulated data."""

    SCENE = 1
    TRAINING_TOWN = 2
    TRAINING_RIG = 3
    TRAINING_FRAME = 4
    DROPOUT = 5
    ORDER = 6
    VALIDATION_TOWN = 7
    VALIDATION_RIG = 8
    FIXED_FRAME = 9
    REPLAY_CHUNK = 10
    RELIGHTING = 11
    EPISODE = 12


def make_rng(stream: RandomStream, *seed: int) -> np.random.Generator:
    """Return a generator that depends only on `stream` and the non-negative integers `seed`."""
    return np.random.default_rng([int(stream), *seed])
