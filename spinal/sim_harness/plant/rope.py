"""A rope from above, tied to the robot's heaviest link, that carries any share of the weight."""

from typing import Any

import mujoco
import numpy as np

from spinal.common.errors import Refused
from spinal.common.records import Floats
from spinal.robot.model.parts import heaviest_body

ROPE, HOOK, KNOT = "spinal_rope", "spinal_hook", "spinal_knot"
UP = np.array([0.0, 0.0, 1.0])
BRIDLE_M = 0.35  # from the robot's centre of mass up to the knot
LENGTH_M, STRETCH_M = 1.0, 0.02
# A rope that is long and soft enough pulls evenly and straight up, as a counterweight on a trolley does.
FAR_M, FAR_STRETCH_M = 1000.0, 500.0
DAMPING_RATIO = 0.3  # of the bounce
SWING_TIME_S = 4.0  # in which the rope's friction slows a swing or a spin to a third


def check_share(share: float) -> None:
    """Refuse a share of the weight that is not from 0 to 1."""
    if not 0 <= share <= 1:
        raise Refused(f"rope: {share:g} should be a share of the weight, from 0 to 1")


def add_rope(spec: Any, model: Any, base: int) -> None:
    """Add a slack rope to the `spec` that `model` came from."""
    trunk = heaviest_body(model, base)
    plain = mujoco.MjSpec().default
    spec.worldbody.add_site(plain, name=HOOK, pos=[0, 0, 1])
    spec.bodies[trunk].add_site(plain, name=KNOT, pos=[0, 0, 1])
    rope = spec.add_tendon(plain, name=ROPE)
    rope.rgba[3] = 0.0  # until it is tied
    rope.wrap_site(HOOK)
    rope.wrap_site(KNOT)


def clear_height_m(model: Any, data: Any, base: int) -> float:
    """Return how far to lift the robot, so that no limb reaches the floor."""
    links = model.body_rootid == base
    return float(2 * np.linalg.norm(data.xipos[links] - data.xpos[base], axis=1).max())


def tighten(model: Any, data: Any, base: int, share: float, own_damping: Floats) -> None:
    """Balance the robot on the rope, where it is. `own_damping` is the base's, without a rope."""
    hanging, dof, mass = share == 1, model.body_dofadr[base], model.body_subtreemass[base]
    mujoco.mj_forward(model, data)
    trunk, knot = data.body(model.site(KNOT).bodyid[0]), data.subtree_com[base] + BRIDLE_M * UP
    length_m, stretch_m = (LENGTH_M, STRETCH_M) if hanging else (FAR_M, FAR_STRETCH_M)
    model.site(KNOT).pos = trunk.xmat.reshape(3, 3).T @ (knot - trunk.xpos)
    model.site(HOOK).pos = knot + length_m * UP
    rope = model.tendon(ROPE).id
    stiffness = share * mass * np.linalg.norm(model.opt.gravity) / stretch_m
    model.tendon_stiffness[rope], model.tendon_lengthspring[rope] = stiffness, (0, length_m - stretch_m)
    model.tendon_rgba[rope, 3] = float(share > 0)
    model.tendon_damping[rope], model.dof_damping[dof : dof + 6] = 0.0, own_damping
    if hanging:
        model.tendon_damping[rope] = 2 * DAMPING_RATIO * np.sqrt(stiffness * mass)
        model.dof_damping[dof : dof + 6] += model.dof_M0[dof : dof + 6] / SWING_TIME_S
    mujoco.mj_forward(model, data)
    data.qacc[:] = 0.0
