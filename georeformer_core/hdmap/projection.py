"""Projects latitude and longitude into a map frame, as Autoware's map loader does."""

from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, Field, field_validator, model_validator

from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import read_text
from georeformer_core.utils.schema import parse_yaml, translate_validation_errors
from georeformer_core.utils.types import Floats

PROJECTOR_FILE_NAME = "map_projector_info.yaml"
_UTM_SCALE_FACTOR = 0.9996
_MGRS_SQUARE_M = 100_000
_TYPES_WITH_ORIGIN = "LocalCartesianUTM", "LocalCartesian", "TransverseMercator"


class Origin(BaseModel):
    """In degrees. Autoware ignores `map_origin.altitude` and uses 0."""

    latitude: float = Field(ge=-80, le=84)
    longitude: float = Field(ge=-180, le=180)


class Projection(BaseModel):
    """The keys of `map_projector_info.yaml` that affect coordinates, and the extra type UTM."""

    projector_type: Literal[
        "Local", "MGRS", "LocalCartesianUTM", "LocalCartesian", "TransverseMercator", "UTM"
    ]
    map_origin: Origin | None = None
    scale_factor: float = Field(_UTM_SCALE_FACTOR, gt=0, lt=2)  # only for TransverseMercator

    @field_validator("projector_type", mode="before")
    @classmethod
    def _accept_deprecated_spelling(cls, name: object) -> object:
        return "Local" if name == "local" else name  # as Autoware's loader does

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if self.projector_type in _TYPES_WITH_ORIGIN and self.map_origin is None:
            raise ValueError(f"{self.projector_type} needs map_origin's latitude and longitude")
        return self

    def project_points(self, geodetic: Floats) -> Floats:
        """Convert (n, 3) latitude, longitude and elevation to x east, y north and z, in meters."""
        from pyproj import Proj, Transformer  # slow to import, and most maps do not need it

        latitudes, longitudes, elevations = geodetic.T
        if self.projector_type in ("MGRS", "UTM"):
            # One zone and one square serve the whole map, so that it has no discontinuity.
            center = np.median(geodetic[:, :2], axis=0)
            utm = Proj(proj="utm", ellps="WGS84", zone=_find_zone(*center), south=center[0] < 0)
            xy = np.column_stack(utm(longitudes, latitudes))
            if self.projector_type == "MGRS":
                xy -= np.median(xy, axis=0) // _MGRS_SQUARE_M * _MGRS_SQUARE_M
            return np.column_stack([xy, elevations])

        assert self.map_origin is not None
        latitude, longitude = self.map_origin.latitude, self.map_origin.longitude
        if self.projector_type == "LocalCartesian":
            to_enu = Transformer.from_pipeline(
                "+proj=pipeline +step +proj=cart +ellps=WGS84 +step +proj=topocentric "
                f"+ellps=WGS84 +lat_0={latitude} +lon_0={longitude} +h_0=0"
            )
            return np.column_stack(to_enu.transform(longitudes, latitudes, elevations))
        if self.projector_type == "TransverseMercator":
            project = Proj(proj="tmerc", ellps="WGS84", lon_0=longitude, k_0=self.scale_factor)
        else:
            project = Proj(proj="utm", ellps="WGS84", zone=_find_zone(latitude, longitude))
        xy = np.column_stack(project(longitudes, latitudes)) - project(longitude, latitude)
        return np.column_stack([xy, elevations])


def read_projection(map_path: Path) -> Projection | None:
    """Return the projection in the projector file beside `map_path`, or None without one."""
    path = map_path.with_name(PROJECTOR_FILE_NAME)
    if not path.exists():
        return None
    with translate_validation_errors(
        path, "Correct it as Autoware's map_projection_loader documents."
    ):
        return Projection.model_validate(parse_yaml(read_text(path), path) or {})


def parse_origin(text: str) -> Projection:
    """Parse `--origin`: `utm`, or the `LAT,LON` from which the poses measure UTM coordinates."""
    if text.strip().lower() == "utm":
        return Projection(projector_type="UTM")
    try:
        latitude, longitude = map(float, text.split(","))
        origin = Origin(latitude=latitude, longitude=longitude)
    except ValueError as error:
        raise InputError(
            f"--origin {text}: expected utm, or a latitude from -80 to 84 and a longitude in "
            "degrees, as in 49.01,8.43."
        ) from error
    return Projection(projector_type="LocalCartesianUTM", map_origin=origin)


def _find_zone(latitude: float, longitude: float) -> int:
    """Return the UTM zone, with the standard's exceptions for Norway and Svalbard."""
    if 56 <= latitude < 64 and 3 <= longitude < 12:
        return 32
    if latitude >= 72 and 0 <= longitude < 42:
        return 31 + 2 * int((longitude + 3) // 12)
    return int((longitude + 180) // 6) % 60 + 1
