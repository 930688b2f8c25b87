"""The options that select a simulated scene's road network, look and rig."""

from dataclasses import dataclass, replace

import numpy as np

from georeformer_core.geometry.camera import Rig
from georeformer_core.simulation.layouts import LayoutName
from georeformer_core.simulation.map_library import MapLibrary, RoadNetwork
from georeformer_core.simulation.rigs import RigName, sample_rig
from georeformer_core.simulation.scenery import LookName
from georeformer_core.simulation.towns import generate_town
from georeformer_core.utils.traffic_side import TrafficSide


@dataclass(frozen=True)
class SceneConfig:
    """The scene options that `simulate`, `drive` and training share.

    Attributes:
        look: "clear" is flat and empty, with new markings. "varied" adds terrain, wear,
            obstacles, shading and exposure.
        layout: The street layout of generated towns.
        rig: The kind of rig to sample, or a fixed rig.
        traffic_side: None selects the map's side, or else the rig's, or else right.
        maps: The map files to use, or None for generated towns.
    """

    look: LookName = "clear"
    layout: LayoutName = "regular"
    rig: RigName | Rig = "ring"
    traffic_side: TrafficSide | None = None
    maps: MapLibrary | None = None

    def create_network(self, index: int, town_name: str, rng: np.random.Generator) -> RoadNetwork:
        """Return map `index` of `maps`, or else a town generated from `rng`.

        A left-hand town is the mirror image of the right-hand town of the same seed.
        """
        rig_side = self.rig.traffic_side if isinstance(self.rig, Rig) else None
        if self.maps is not None:
            return self.maps.load_network(index, self.traffic_side, rig_side or "right")
        town = generate_town(rng, town_name, self.layout)
        traffic_side = self.traffic_side or rig_side or "right"
        return RoadNetwork(town.mirror() if traffic_side == "left" else town, traffic_side)

    def create_rig(self, traffic_side: TrafficSide, rng: np.random.Generator) -> Rig:
        """Return the fixed rig, or one sampled from `rng`, with `traffic_side` set."""
        rig = self.rig if isinstance(self.rig, Rig) else sample_rig(rng, self.rig)
        return replace(rig, traffic_side=traffic_side)
