"""`spinal export`, `spinal import` and `spinal check`."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spinal.cli.options import JsonOption, TermOption
from spinal.cli.output import FAILED, print_json

if TYPE_CHECKING:
    from spinal.policies.policy_file import PolicyFile


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


OutputOption = Annotated[Path, _option("FILE", "The policy file to write.", "--output", "-o")]
NormalizerOption = Annotated[
    str | None,
    _option(
        "FILE|none", "Observation statistics to fold in: a checkpoint, or YAML with mean, and var or std."
    ),
]
ActivationOption = Annotated[
    str | None, _option("NAME", "Of a checkpoint that has no params/agent.yaml, such as elu.")
]
IgnoreMetadataOption = Annotated[
    bool, typer.Option("--ignore-metadata", help="Go on although the network's own metadata disagrees.")
]


def export(
    network: Annotated[
        Path,
        typer.Argument(
            metavar="NETWORK", help="ONNX, TorchScript, a trainer's checkpoint or a Stable-Baselines3 zip."
        ),
    ],
    spec: Annotated[Path, _option("FILE", "What training assumed, as YAML.")],
    output: OutputOption = Path("policy.onnx"),
    normalizer: NormalizerOption = None,
    activation: ActivationOption = None,
    ignore_metadata: IgnoreMetadataOption = False,
    as_json: JsonOption = False,
) -> None:
    """Join a network and a spec into one policy file, once it is shown to compute what the network does.

    Example: spinal export actor.pt --spec spec.yaml -o policy.onnx
    """
    gc.disable()  # imports make a great deal to collect, and none of it is garbage
    from spinal.policies.export import export_policy

    file = export_policy(
        network, spec, output, normalizer=normalizer, activation=activation, ignore_metadata=ignore_metadata
    )
    _print_written(file, as_json, network=str(network))


def import_(
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="A framework's config, its folder, or an ONNX file.")
    ],
    output: OutputOption = Path("policy.onnx"),
    network: Annotated[Path | None, _option("FILE", "If it is not where the framework puts it.")] = None,
    model: Annotated[
        Path | None, _option("FILE", "The robot's MJCF or URDF, for names and grippers; Playground's scene.")
    ] = None,
    joints: Annotated[
        str | None, _option("A,B,...", "Names in the order that the source numbers them; - skips a motor.")
    ] = None,
    rate_hz: Annotated[float | None, _option("HZ", "The policy's rate, if no file states it.")] = None,
    gait_period: Annotated[float | None, _option("S", "The period of the gait clock.")] = None,
    stand_below: Annotated[
        float | None, _option("SPEED", "The size of command below which the gait clock reads as standing.")
    ] = None,
    preset: Annotated[
        str | None,
        _option(
            "NAME",
            "Playground's task: go1, g1, berkeley_humanoid, t1, apollo, quadruped or biped. "
            "holosoma's: g1-29dof-wbt.",
        ),
    ] = None,
    keyframe: Annotated[str | None, _option("NAME", "The model's default pose, by its keyframe.")] = None,
    action_scale: Annotated[float | None, _option("X", "Radians per unit of action.")] = None,
    action_clip: Annotated[float | None, _option("X", "Training's clip_actions (Isaac Lab, mjlab).")] = None,
    action_order: Annotated[
        str | None, _option("simulator|listed", "How an action over all joints drove them (Isaac Lab 1.4).")
    ] = None,
    action_output: Annotated[str | None, _option("NAME", "The network's output that is the action.")] = None,
    history: Annotated[int | None, _option("N", "Frames of each term (older mjlab files).")] = None,
    tip: Annotated[
        str | None, _option("NAME", "The model's body or site that a pose command is for (Isaac Lab).")
    ] = None,
    driven: Annotated[str | None, _option("A,B,...", "The joints in action order (mjlab).")] = None,
    actuators: Annotated[str | None, _option("A,B,...", "The joints in the gains' order (mjlab).")] = None,
    kp: Annotated[str | None, _option("X,...", "Stiffness where the files have none.")] = None,
    kd: Annotated[str | None, _option("X,...", "Damping where the files have none.")] = None,
    pose: Annotated[str | None, _option("X,...", "Default positions where the files have none.")] = None,
    command: Annotated[
        str | None, _option("YAML", "The spec's `command`, for one with more values than a velocity (LEAPP).")
    ] = None,
    motion: Annotated[
        Path | None, _option("FILE", "The CSV or NPZ that a tracking policy follows, if no file names it.")
    ] = None,
    motion_fps: Annotated[float | None, _option("HZ", "The frames per second of a CSV motion.")] = None,
    motion_joints: Annotated[str | None, _option("A,B,...", "The joints of the motion's columns.")] = None,
    motion_start: Annotated[float | None, _option("S", "Leave out the motion before this time.")] = None,
    motion_end: Annotated[float | None, _option("S", "Leave out the motion after this time.")] = None,
    anchor: Annotated[str | None, _option("NAME", "The body that is compared with the motion's.")] = None,
    duration: Annotated[
        float | None, _option("S", "How long a policy with a phase and no motion file plays (rl_sar).")
    ] = None,
    observe: Annotated[
        list[str] | None, _option("LABEL=TERM", "Which of Spinal's terms a label means. Repeatable.")
    ] = None,
    normalizer: NormalizerOption = None,
    activation: ActivationOption = None,
    ignore_metadata: IgnoreMetadataOption = False,
    as_json: JsonOption = False,
) -> None:
    """Make a policy file from what Isaac Lab, LEAPP, unitree_rl_lab, mjlab, BeyondMimic, holosoma, rl_sar,
    unitree_rl_gym or MuJoCo Playground wrote. Start with no options: it names those that it needs.

    Example: spinal import policy/go2/robot_lab/config.yaml -o policy.onnx
    """
    options = {name: value for name, value in locals().items() if name != "as_json"}
    gc.disable()
    from spinal.policies.importers.api import import_policy

    imported = import_policy(**options)
    _print_written(imported.file, as_json, framework=imported.framework, network=str(imported.network))


def _print_written(file: "PolicyFile", as_json: bool, **origin: str) -> None:
    spec = file.spec
    notes = [*spec.notes, *spec.unknowns()]
    if as_json:
        sizes = {"observations": spec.observation_size(), "actions": spec.action_size()}
        print_json(
            {"ok": True, "policy": str(file.path), **origin, **sizes, "rate_hz": spec.rate_hz, "notes": notes}
        )
        return
    print(
        f"Wrote {file.path} from {', '.join(origin.values())}: {spec.observation_size()} observations, "
        f"{spec.action_size()} actions, {spec.rate_hz:g} Hz."
    )
    for note in notes:
        print(f"Note: {note}")
    print(f"See each value and its source with: spinal check {file.path}")


def check(
    policy: Annotated[
        Path, typer.Argument(metavar="POLICY", help="From `spinal export` or `spinal import`.")
    ],
    robot: Annotated[Path | None, _option("FILE", "Check that it can run on this robot.")] = None,
    trace: Annotated[Path | None, _option("FILE", "Replay a trace from training, and compare.")] = None,
    term: TermOption = None,
    sim_truth: Annotated[
        bool, typer.Option("--sim-truth", help="Count on the simulator's base velocity and contacts.")
    ] = False,
    write_spec: Annotated[Path | None, _option("FILE", "Write the spec as YAML, to edit and export.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a policy's spec with the source of each value, and check it. Nothing is opened and nothing moves.

    Example: spinal check policy.onnx --robot robot.yaml --trace trace.npz
    """
    gc.disable()
    from spinal.api import check as api
    from spinal.policies.pipeline.user_terms import load_terms
    from spinal.policies.spec import spec_yaml, summary

    result = api.check(policy, robot=robot, trace=trace, terms=load_terms(term or []), sim_truth=sim_truth)
    if write_spec:
        spec_yaml.write_spec(result.policy.spec, write_spec)
    if as_json:
        print_json(result.as_json())
    else:
        print(summary.describe(result.policy))
        for kind, lines in (("Note", result.notes), ("Problem", result.problems)):
            for line in lines:
                print(f"{kind}: {line}")
        if result.max_target_error_rad is not None:
            print(f"Largest difference from the trace's targets: {result.max_target_error_rad:.2g} rad.")
        if write_spec:
            print(f"Wrote {write_spec}.")
        if not result.ok:
            print(f"Failed: {len(result.problems)} problem(s).")
        else:
            print(f"OK. The policy fits {robot}." if robot else "OK.")
    raise typer.Exit(0 if result.ok else FAILED)
