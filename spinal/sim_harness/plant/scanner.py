"""Casts the rays of a height scan on the simulated ground."""

import copy
import ctypes
from functools import cache
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from spinal.common.kernels import bind, kernel
from spinal.common.records import Floats
from spinal.policies.spec.height_scan import RAY_START_M, HeightScan, ScanSampler
from spinal.robot.model.parts import colliding_geoms
from spinal.sim_harness.plant.plant import Plant

_DOWN = np.array([0.0, 0.0, -1.0])
_FIRST_GROUP = np.eye(mujoco.mjNGROUP, dtype=np.uint8)[0]


@cache
def _mj_ray() -> Any:
    """Return MuJoCo's C function. Through its Python binding, a scan would cost more than the physics."""
    (library,) = Path(mujoco.__file__).parent.glob("libmujoco.so*")
    pointer, number = ctypes.c_size_t, ctypes.c_int
    signature = ctypes.CFUNCTYPE(ctypes.c_double, *[pointer] * 5, number, number, pointer, pointer)
    return signature(("mj_ray", ctypes.CDLL(str(library))))


@kernel
def _cast(
    mj_ray: Any, model: int, data: int, down: int, groups: int, start: Floats, places: Floats, ground: Floats
) -> None:
    """Write the ground's height at each place, below the height `start[2]`, or NaN."""
    for index in range(len(places)):
        start[0], start[1] = places[index, 0], places[index, 1]
        distance_m = mj_ray(model, data, start.ctypes.data, down, groups, 1, -1, 0, 0)
        ground[index] = start[2] - distance_m if distance_m >= 0 else np.nan


def _with_only_the_ground(plant: Plant) -> Any:
    """Return a copy of the model in whose first group rays meet all solid ground, and nothing else."""
    model = copy.copy(plant.model)
    bodies = model.geom_bodyid
    fixed = (model.body_weldid[bodies] == 0) | (model.body_mocapid[model.body_rootid[bodies]] >= 0)
    model.geom_group[:] = ~(fixed & colliding_geoms(model) & (model.body_rootid[bodies] != plant.base))
    model.geom_matid[:], model.geom_rgba[:, 3] = -1, 1.0  # rays pass through what is invisible
    planes = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value
    model.geom_size[planes, :2] = 0.0  # a plane carries a robot beyond the part that is drawn
    return model


class Scanner:
    """Measures a height scan from `part`, which is a body or a site of the plant's data."""

    def __init__(self, plant: Plant, scan: HeightScan, part: Any) -> None:
        self._sampler, self._model, self._data = ScanSampler(scan), _with_only_the_ground(plant), plant.data
        self._position, self._rotation = part.xpos, part.xmat.reshape(3, 3)
        self._above_m = 0.0 if scan.convention == "mjlab" else RAY_START_M
        addresses = self._model._address, self._data._address, _DOWN.ctypes.data, _FIRST_GROUP.ctypes.data
        self._start = np.zeros(3)
        self._cast = bind(_cast, _mj_ray(), *addresses, self._start, then=(np.zeros((1, 2)), np.zeros(1)))

    def read(self) -> Floats:
        sampler, (x_m, y_m, z_m) = self._sampler, self._position.tolist()
        places = sampler.places(x_m, y_m, sampler.heading_rad(self._rotation))
        ground, self._start[2] = np.empty(len(places)), z_m + self._above_m
        self._cast(places, ground)
        return sampler.values(z_m, ground)
