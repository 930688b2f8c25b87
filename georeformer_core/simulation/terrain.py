"""The terrain of the varied look: a height field, and the vehicle's pitch and roll on it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from georeformer_core.geometry.pose import Pose
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.utils.types import Floats

_WAVE_COUNT = 3
_SUSPENSION_WAVELENGTH_M = 23.0  # the distance over which the body's tilt oscillates once


@dataclass(frozen=True)
class HeightField:
    """A quadratic approximation of the terrain in the ego frame.

    The height at the point p = (x, y) is z = slope @ p + p @ curvature @ p / 2.
    """

    slope: Floats  # (2,)
    curvature: Floats  # (2, 2) in 1/m

    def compute_heights(self, xy: Floats) -> Floats:
        """Return the heights (...) in meters at the points `xy` (..., 2)."""
        return xy @ self.slope + ((xy @ self.curvature) * xy).sum(axis=-1) / 2

    def cast_rays(self, origin: Floats, directions: Floats) -> Floats:
        """Intersect the rays `origin + t * direction` with the surface.

        Args:
            origin: (3,) a point above the surface.
            directions: (..., 3), of any length.

        Returns:
            (...) the inverse depth 1 / t of each ray's first intersection. It is zero or negative
            for a ray that has none.
        """
        # The quadratic a t^2 + b t = clearance is solved for 1 / t, which is stable at a = 0.
        xy = directions[..., :2]
        slope_changes = xy @ self.curvature
        a = (slope_changes * xy).sum(axis=-1) / 2
        b = xy @ self.slope + slope_changes @ origin[:2] - directions[..., 2]
        clearance_m = origin[2] - self.compute_heights(origin[:2])
        discriminant = b * b + 4 * a * clearance_m
        inverse_depths = (b + np.sqrt(np.abs(discriminant))) / (2 * clearance_m)
        return np.where(discriminant > 0, inverse_depths, 0)

    def drape_graph(self, graph: LaneGraph) -> LaneGraph:
        """Return `graph` with the z of every point set to the height of the surface."""
        return graph.map_lines(
            lambda points: np.column_stack([points[:, :2], self.compute_heights(points[:, :2])])
        )


@dataclass(frozen=True)
class Terrain:
    """The elevation of a town, as a sum of sinusoids with wavelengths of 350 to 900 m."""

    amplitudes_m: Floats  # (waves,)
    wave_vectors: Floats  # (waves, 2) in rad/m
    phases: Floats  # (waves,)
    suspension_amplitudes: Floats  # (2,) the body's largest tilt in x and y, as slopes

    @classmethod
    def sample(cls, rng: np.random.Generator) -> Self:
        """Return a random terrain. Each wave's grade is at most 5%, and usually much less."""
        headings, phases = rng.uniform(0, 2 * np.pi, (2, _WAVE_COUNT))
        wavenumbers = 2 * np.pi / rng.uniform(350, 900, _WAVE_COUNT)
        max_grades = 0.05 * rng.random() ** 2 * rng.uniform(0.3, 1, _WAVE_COUNT)
        wave_vectors = wavenumbers[:, None] * np.column_stack([np.cos(headings), np.sin(headings)])
        suspension_amplitudes = np.radians(rng.uniform(0, [0.6, 0.5]))
        return cls(max_grades / wavenumbers, wave_vectors, phases, suspension_amplitudes)

    def place_vehicle(self, planar_pose: Pose) -> tuple[Pose, HeightField]:
        """Return the 3D world-from-ego pose at `planar_pose`, and the terrain in that ego frame."""
        xy = planar_pose.translation[:2]
        ego_wave_vectors = self.wave_vectors @ planar_pose.rotation[:2, :2]
        phases = self.wave_vectors @ xy + self.phases
        wave_heights_m = self.amplitudes_m * np.sin(phases)
        gradient = (self.amplitudes_m * np.cos(phases)) @ ego_wave_vectors
        hessian = -(ego_wave_vectors.T * wave_heights_m) @ ego_wave_vectors

        # The suspension tilts the body against the road, as a function of the position.
        diagonal_coordinates_m = np.array([xy.sum(), xy[0] - xy[1]])
        suspension_phases = 2 * np.pi * diagonal_coordinates_m / _SUSPENSION_WAVELENGTH_M
        relative_slope = self.suspension_amplitudes * np.sin(suspension_phases)
        pitch_up, roll = np.arctan(gradient - relative_slope)
        rotation = Rotation.from_rotvec([roll, -pitch_up, 0]).as_matrix()
        world_from_ego = planar_pose @ Pose(rotation, np.array([0, 0, wave_heights_m.sum()]))
        return world_from_ego, HeightField(relative_slope, hessian)
