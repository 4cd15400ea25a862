"""A height scan: the grid of points below which a policy sees the ground, as each trainer lays it out."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from spinal.common.records import Floats
from spinal.common.schema import ANY_CASE, Name, Number, Positive, Schema

MAX_SIDE = 128  # points along one axis
FARTHEST_M = 100.0
RAY_START_M = 20.0  # above the body, in Isaac Lab
Axis = Annotated[
    tuple[Annotated[Number, Field(ge=-FARTHEST_M, le=FARTHEST_M)], ...],
    Field(min_length=1, max_length=MAX_SIDE),
]


def evenly_spaced(
    size_m: float, resolution_m: float, centre_m: float = 0.0, overhang: float = 1e-6
) -> tuple[float, ...]:
    """Return the points of one axis, both ends included. Past the limit, it gives one point too many.

    The last point may lie beyond the end by the share `overhang` of the resolution.
    """
    count = int(min(size_m / resolution_m + overhang, MAX_SIDE)) + 1
    return tuple(round(centre_m - size_m / 2 + index * resolution_m, 6) + 0.0 for index in range(count))


class HeightScan(Schema):
    """Each value is the height of the scanner's body above the ground at one point, in metres."""

    convention: Annotated[Literal["isaac_lab", "mjlab", "legged_gym"], ANY_CASE]
    x_m: Axis = evenly_spaced(1.6, 0.1)  # forward
    y_m: Axis = evenly_spaced(1.0, 0.1)  # to the left
    fastest: Annotated[Literal["x", "y"], ANY_CASE] | None = None  # None: as the convention has it
    turns: bool = True  # with the body's heading; otherwise x and y are the world's
    body: Name | None = None  # without a body or a site, it is the base
    site: Name | None = None
    reach_m: Annotated[Positive, Field(le=1e6)] = 5.0  # of mjlab's rays
    cell_m: Annotated[Number, Field(ge=0.001, le=10)] = 0.1  # of legged_gym's map

    @model_validator(mode="after")
    def _names_one_part(self) -> Self:
        if self.body and self.site:
            raise ValueError("names a body and a site; remove one")
        return self

    @property
    def is_x_fastest(self) -> bool:
        return self.fastest == "x" if self.fastest else self.convention != "legged_gym"

    @property
    def shape(self) -> tuple[int, int]:
        along, across = len(self.x_m), len(self.y_m)
        return (across, along) if self.is_x_fastest else (along, across)

    def points_m(self) -> Floats:
        """Return x and y of each point from the body, in the order of the signal's values."""
        x, y = np.meshgrid(self.x_m, self.y_m, indexing="xy" if self.is_x_fastest else "ij")
        return np.column_stack([x.ravel(), y.ravel()])


class ScanSampler:
    """Says where a scan needs the ground's height, and makes its values from those heights."""

    def __init__(self, scan: HeightScan) -> None:
        self.scan, self._points = scan, scan.points_m() @ [1, 1j]

    def heading_rad(self, rotation: Floats) -> float:
        """Return the heading of a body with this rotation matrix."""
        if self.scan.convention == "legged_gym":  # it drops x and y of the quaternion
            return math.atan2(rotation[1, 0] - rotation[0, 1], rotation[0, 0] + rotation[1, 1])
        return math.atan2(rotation[1, 0], rotation[0, 0])

    def places(self, x_m: float, y_m: float, heading_rad: float) -> Floats:
        """Return x and y of each place whose height `values` needs, for a body with this pose."""
        turn = complex(math.cos(heading_rad), math.sin(heading_rad)) if self.scan.turns else 1.0
        places: Floats = (self._points * turn + complex(x_m, y_m)).view(float).reshape(-1, 2)
        if self.scan.convention != "legged_gym":
            return places
        cells = np.floor(places / self.scan.cell_m)
        return np.asarray(np.concatenate([cells + step for step in np.eye(3, 2)]) * self.scan.cell_m)

    def values(self, z_m: float, ground_m: Floats) -> Floats:
        """Return the signal's values, for a body at height `z_m`. NaN is a place without ground."""
        if self.scan.convention == "legged_gym":  # the lowest of a cell and two of its neighbours
            return np.asarray(np.fmin(z_m - ground_m.reshape(3, -1).min(axis=0), FARTHEST_M))
        if self.scan.convention == "mjlab":
            return np.asarray(np.maximum(np.fmin(z_m - ground_m, self.scan.reach_m), 0.0))
        return np.asarray(np.fmax(z_m - ground_m, -FARTHEST_M))  # Isaac Lab has minus infinity for no hit
