"""Prepares the files and variables that the manual's examples assume."""

import re
import shutil

import spinal
from spinal.common.files import yaml_text
from testkit.corpus import CORPUS, facts
from testkit.processes import PATIENT
from testkit.ros2_control.descriptions import ARM, write_urdf
from tests.manual.pages import ROOT

QUADRUPED = ROOT / "spinal/sim_harness/robots/quadruped"
RECORD = "spinal run robot.yaml walk.onnx --command 0.5,0,0 --duration 6.5 --record"
# A file's name, and the command that it completes. A page gets those that it reads before it writes them.
RECIPES = {
    r"(?:policy|new)\.onnx": "cp walk.onnx",
    r"trot\.onnx": "cp walk-delta.onnx",
    r"runs/42/policy\.onnx": "mkdir -p runs/42; cp walk.onnx",
    r"robot\.xml": "cp quadruped.xml",
    r"(?:true|truth)\.yaml": "cp robot.yaml",
    r"jig\.yaml": "echo 'FL_knee: -1.571' >",
    r"\w+\.mcap": RECORD,
}
SPIN_KICK = CORPUS / "mjlab_g1_spinkick/upstream/spinkick_safe.onnx"
SERVE = "spinal serve robot.yaml walk.onnx"


def _isaac(run):
    h1 = facts("isaac_lab_h1")
    return {f"{run}/params/env.yaml": h1["configs"][0], f"{run}/exported/policy.pt": h1["policy"]}


def corpus_files(page):
    """Return the corpus case for a page, and the page's name for each of its files."""
    match page:
        case "docs/guides/policies.md":
            own = {
                "robot.xml": "robot.xml",
                "trace.npz": "trace.npz",
                "actor.pt": facts("isaac_lab_h1")["policy"],
            }
            return "isaac_lab_h1", _isaac("logs/run") | own
        case "docs/guides/import/isaac_lab.md":
            return "isaac_lab_h1", _isaac("logs/rsl_rl/h1_flat/RUN")
        case "docs/guides/import/mjlab.md":
            return "mjlab_anymal_c", {"logs/RUN/RUN.onnx": facts("mjlab_anymal_c")["policy"]}
        case "docs/guides/import/mujoco_playground.md":
            xmls = (CORPUS / "playground_go1").glob("upstream/**/*.xml")
            return "playground_go1", {"go1_policy.onnx": facts("playground_go1")["policy"]} | {
                path.name: path for path in xmls
            }
        case "docs/guides/import/rl_sar.md":
            return "rl_sar_go2_robot_lab", {"policy": "upstream/policy"}
        case "docs/guides/import/unitree_rl_gym.md":
            return "unitree_rl_gym_g1", {"deploy": "upstream/deploy", "scene.xml": "robot.xml"}
        case "docs/guides/import/unitree_rl_lab.md":
            return "unitree_rl_lab_g1", {"policy": "upstream/deploy/robots/g1/config/policy"}
        case "docs/guides/import/leapp.md":
            return "leapp_h1", {"exported/Isaac-Velocity-Flat-H1": "bundle"}
        case "docs/guides/import/tracking.md":
            config = "upstream/deploy/robots/g1_29dof/config"
            return "unitree_rl_lab_g1_gangnam", {
                "spinkick.onnx": SPIN_KICK,
                "policy": CORPUS / "rl_sar_g1_dance_102/upstream/policy",
                "config": config,
            }
        case "docs/guides/tracking.md":
            return "mjlab_g1_spinkick", {"policy.onnx": SPIN_KICK, "g1.xml": "robot.xml"}
        case "docs/guides/unitree.md":
            return "unitree_rl_gym_g1", {
                "deploy": "upstream/deploy",
                "resources/robots/g1_description/scene.xml": "robot.xml",
                "resources/robots/g1_description/g1_29dof_rev_1_0.urdf": CORPUS
                / "unitree_rl_lab_g1/robot.xml",
            }
    raise AssertionError(f"{page} imports a policy; give it a case here")


def _copy(source, target):
    """Copy a file or a folder. It must not be linked, because an example may write to the same name."""
    if source.is_dir():
        target.mkdir()
        for each in source.iterdir():
            _copy(each, target / each.name)
    else:
        shutil.copyfile(source, target)


def prepare_corpus(page, folder):
    """Copy a page's corpus files, and return the commands that make its other files."""
    case, names = corpus_files(page)
    for name, source in names.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        _copy(CORPUS / case / source, folder / name)
    unstated = facts(case).get("not_in_upstream_files", {})
    joints = unstated.get("sdk_joint_order") or unstated.get("policy_joint_order") or []
    (folder / "joints.txt").write_text(str(joints))
    if page == "docs/guides/tracking.md":
        return "spinal init g1.xml --drive unitree/g1"
    if page != "docs/guides/policies.md":
        return ""
    return """spinal init robot.xml --drive damiao
        spinal import logs/run/params/env.yaml --joints "$(cat joints.txt)" -o first.onnx
        spinal check first.onnx --write-spec spec.yaml"""


def prepare_quadruped(code, folder):
    """Copy the bundled quadruped, and return the commands that make the other files that `code` reads."""
    shutil.copytree(QUADRUPED, folder, dirs_exist_ok=True)
    with (folder / "robot.yaml").open("a") as file:
        file.write(yaml_text({"safety": PATIENT}))  # the service and some examples run on the wall clock
    commands = []
    for pattern, recipe in RECIPES.items():
        first = {name: option for option, name in reversed(re.findall(rf"(\S*)[\s\"]({pattern})\b", code))}
        commands += [f"{recipe} {name}" for name, option in first.items() if option not in ("-o", "--record")]
    needs_service = re.search(r"spinal ctl|spinal\.Client", code) and not re.search("(?m)^spinal serve", code)
    if needs_service:
        commands.append(SERVE)
    return "\n".join(commands)


def prepare_urdf(folder):
    """Describe the bundled arm as a URDF, and copy one of its policies."""
    write_urdf(spinal.load_robot(ARM / "robot.yaml"), folder / "arm.urdf", "position")
    shutil.copyfile(ARM / "dqn.onnx", folder / "reach.onnx")
    return ""


def prepare_manipulator(folder):
    """Copy the bundled manipulator. It needs no other file."""
    shutil.copytree(QUADRUPED.with_name("manipulator"), folder, dirs_exist_ok=True)
    with (folder / "robot.yaml").open("a") as file:
        file.write(yaml_text({"safety": PATIENT}))
    return ""


def variables(page):
    """Return the variables that a page's Python examples take from the reader's own trainer."""
    if page != "docs/guides/policies.md":
        return {}
    import numpy as np
    import torch

    names, model = spinal.load_policy("first.onnx").spec.joint_names(), torch.jit.load("actor.pt")
    state = dict.fromkeys(("q", "dq", "default_pose", "kp", "kd"), np.ones(len(names)))
    base = {"quat": np.eye(4)[0], "gyro": np.zeros(3), "command": np.zeros(3), "obs": torch.zeros(69)}
    return (
        {
            "model": model,
            "policy": lambda obs: model(obs).detach().numpy(),
            "names": names,
            "joint_names": names,
        }
        | state
        | base
    )
