"""Imports from unitree_rl_gym: a config of `deploy_mujoco` or of `deploy_real`."""

from pathlib import Path

from spinal.common.errors import Refused
from spinal.common.schema import Integer, Name, NonNegative, Positive
from spinal.policies.config_reader import ConfigReader, read_config
from spinal.policies.importers.import_options import UNUSED, ImportOptions
from spinal.policies.importers.merge_specs import reconcile
from spinal.policies.importers.robot_model import RobotModel
from spinal.policies.importers.spec_draft import SpecDraft, scale_and_clip
from spinal.policies.importers.starter_spec import needs_a_spec
from spinal.policies.spec.observation_terms import Index, Numbers

ROOT_PLACEHOLDER = "{LEGGED_GYM_ROOT_DIR}"
_PER_JOINT = {"default_rad": "default_angles", "kp": "kps", "kd": "kds", "scale": "action_scale"}
_SCALES = ("ang_vel_scale", "cmd_scale", "dof_pos_scale", "dof_vel_scale")
_JOINTS = "joint names, and its xml_path leads to no model (--model can name the model of the training)"
_PERIOD = "the gait period in seconds (0.8 in Unitree's own scripts)"


def recognises(config: ConfigReader) -> bool:
    return sum(map(config.has, ("kps", "default_angles", "num_actions", "policy_path"))) >= 2


def read(config: ConfigReader, options: ImportOptions) -> SpecDraft:
    draft = SpecDraft("unitree_rl_gym", config.path)
    network = config.get("policy_path", str)
    lacking = [key for key in ("default_angles", *_SCALES) if not config.has(key)]
    if config.has("num_obs") and lacking:
        reason = f"is like a config of unitree_rl_gym, but has no {', '.join(lacking)}"
        raise needs_a_spec(
            f"{config.path}: {reason}. A fork keeps its observations in code.", options, network
        )
    count, observed = len(config.need("default_angles", Numbers)), config.need("num_obs", Integer)
    if (actions := config.need("num_actions", Integer)) != count:
        raise Refused(
            f"{config.where('num_actions')}: is {actions}, but default_angles has {count}; check both"
        )
    if observed != 11 + 3 * count:
        raise needs_a_spec(
            f"{config.where('num_obs')}: is {observed}, but the stock observation has 11 + 3 x {count} = "
            f"{11 + 3 * count} values. This fork changed it.",
            options,
            network,
        )
    if _is_real(config):
        names = _read_real(draft, config, options, count)
    else:
        names = _read_mujoco(draft, config, options, count)
    _read_values(draft, config, names, options.get("gait_period"))
    draft.find_network(options, _places(config, "policy_path", "motion.pt"))
    for other in _other_configs(config):
        stated = SpecDraft(draft.framework, other.path)
        stated.add_joints(names, "offset", other.source())
        _read_values(stated, other, names, options.get("gait_period"))
        reconcile(draft, stated)
    _read_torque_limits(draft, options, [config, *_other_configs(config)])
    return draft


def _is_real(config: ConfigReader) -> bool:
    return config.has("control_dt") or config.has("leg_joint2motor_idx")


def _read_values(draft: SpecDraft, config: ConfigReader, names: list[str], period_s: float) -> None:
    if _is_real(config):
        draft.set("rate_hz", 1 / config.need("control_dt", Positive), config.source("control_dt"))
        ranges = [(-limit, limit) for limit in config.each("max_cmd", 3, NonNegative)]
        draft.set("command_ranges", ranges, config.source("max_cmd"))
    else:
        period = config.need("simulation_dt", Positive) * config.need("control_decimation", Positive)
        draft.set("rate_hz", 1 / period, config.source("simulation_dt x control_decimation"))
    for field, key in _PER_JOINT.items():
        draft.set_each(field, names, config.each(key, len(names)), config.source(key))
    _read_observations(draft, config, period_s)


def _scene(config: ConfigReader) -> Path | None:
    return (
        next(filter(Path.is_file, _places(config, "xml_path", "")), None) if config.has("xml_path") else None
    )


def _read_torque_limits(draft: SpecDraft, options: ImportOptions, configs: list[ConfigReader]) -> None:
    """Read torque limits from the scene that `deploy_mujoco` uses, or else from `--model`."""
    scene = next(filter(None, map(_scene, configs)), None)
    if not (path := scene or options.model):
        return
    model = RobotModel(path)
    draft.sliding = model.sliding
    limits = {name: model.torque_limit_nm(name) for name in draft.joints if name in model.joints}
    if scene or len(set(limits.values())) > 1:  # one limit for a whole model is often a placeholder
        draft.set_each("torque_limit_nm", list(limits), limits.values(), f"{path.name}: force range")


def _read_mujoco(draft: SpecDraft, config: ConfigReader, options: ImportOptions, count: int) -> list[str]:
    """Add the joints of a `deploy_mujoco` config, and return their names."""
    model = options.model or _scene(config)
    joints = {} if model else {"joints": _JOINTS}
    options.require(config.path, **joints, gait_period=_PERIOD)
    names, source = options.get("joints"), "--joints"
    if model and not names:
        names, source = RobotModel(model).joints, f"{model.name}: order of joints"
    if len(names) != count:
        raise Refused(
            f"{config.where('num_actions')}: is {count}, but {source} has {len(names)}; "
            f"name the policy's {count} joints in --joints, or give --model the model of the training"
        )
    draft.add_joints(names, "offset", source)
    return list(names)


def _read_real(draft: SpecDraft, config: ConfigReader, options: ImportOptions, count: int) -> list[str]:
    """Add the joints of a `deploy_real` config, and return the names of the driven ones."""
    options.require(
        config.path, joints="joint names, in the order of the motors' numbers", gait_period=_PERIOD
    )
    legs = config.each("leg_joint2motor_idx", count, Index)
    rest = config.get("arm_waist_joint2motor_idx", list[Index], [])
    names, given = options.motor_names(legs, str(config.path)), options.get("joints")
    names += [given[number] if number < len(given) else UNUSED for number in rest]
    draft.add_joints(names[:count], "offset", "--joints, by leg_joint2motor_idx")
    if options.model:
        _check_order(RobotModel(options.model), names[:count])

    held = [name for name in names[count:] if name != UNUSED]
    draft.add_joints(held, "hold", "--joints, by arm_waist_joint2motor_idx")
    if len(held) < len(rest):
        draft.notes.append(
            f"--joints does not name {len(rest) - len(held)} of the arm and waist motors, so their pose and "
            "gains are left out. Name them if the robot has them."
        )
    keys = {"default_rad": "arm_waist_target", "kp": "arm_waist_kps", "kd": "arm_waist_kds"}
    for field, key in keys.items() if rest else ():
        values = dict(zip(names[count:], config.each(key, len(rest)), strict=True))
        draft.set_each(field, held, map(values.get, held), config.source(key))

    place = config.need("imu_type", Name).lower()
    if place not in ("pelvis", "torso") or (place == "torso" and not rest):
        raise Refused(
            f"{config.where('imu_type')}: write pelvis, or torso with the waist in arm_waist_joint2motor_idx"
        )
    if place == "torso":
        options.motor_names(rest[:1], config.where("imu_type: torso"))
        draft.set("imu_yaw_joint", names[count], config.source("imu_type"))
        draft.notes.append(
            f"IMU readings are turned back by the angle of {names[count]}. "
            "If your IMU is on the pelvis, remove imu_yaw_joint from the spec."
        )
    return names[:count]


def _check_order(model: RobotModel, driven: list[str]) -> None:
    """Refuse joints that are not in the model's order, which is the order that the policy takes."""
    model.check_names(driven)
    if driven != [name for name in model.joints if name in driven]:
        raise Refused(
            f"--joints, by leg_joint2motor_idx, gives the policy {','.join(driven)}, which is not their "
            f"order in {model.path}; list --joints by motor number, or drop --model if training used another"
        )


def _read_observations(draft: SpecDraft, config: ConfigReader, period_s: float) -> None:
    turning, command, position, velocity = (
        scale_and_clip(config.need(key, Numbers), None, False) for key in _SCALES
    )
    first_phase = 1 / (draft.values["rate_hz"] * period_s)  # the clock advances before the first step
    terms = [
        {"term": "angular_velocity", **turning},
        {"term": "projected_gravity"},
        {"term": "command", **command},
        {"term": "joint_position_relative", **position},
        {"term": "joint_velocity", **velocity},
        {"term": "last_action"},
        {"term": "gait_clock", "period_s": period_s, "phases": first_phase},
    ]
    draft.set("observations", terms, f"unitree_rl_gym's scripts; {config.source('*_scale')}; --gait-period")


def _places(config: ConfigReader, key: str, usual: str) -> list[Path]:
    """List where the file that a key names may be."""
    stated = config.get(key, str, usual).replace("\\", "/")
    relative = stated.removeprefix(f"{ROOT_PLACEHOLDER}/")
    folders = config.path.absolute().parents
    roots = sorted(folders[:5], key=lambda folder: not (folder / "deploy").is_dir())
    return [*(root / relative for root in roots), folders[0] / Path(stated).name]


def _other_configs(config: ConfigReader) -> list[ConfigReader]:
    """Return the other kind of config, if it describes the same network."""
    folder = config.path.absolute().parent
    paths = folder.parent.parent.glob("deploy_*/configs/*.yaml") if folder.name == "configs" else ()
    others = [
        read_config(path)
        for path in paths
        if path.name == config.path.name and not path.samefile(config.path)
    ]
    return [other for other in others if other.raw("policy_path") in (None, config.raw("policy_path"))]
