"""The side of the road on which vehicles drive. `--help` imports this, so it has no NumPy."""

from typing import Literal

TrafficSide = Literal["right", "left"]
