"""URDFs for Gazebo, made from the models that Spinal has, and robot files made from those URDFs."""

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

import yaml

import spinal.sim_harness.robots
from spinal import load_robot
from spinal.common.truncation import with_end_mark
from spinal.robot.model.loading import load_model
from spinal.robot.model.urdf_writer import robot_description
from spinal.robot_init.starter_file import write_starter

ARM = Path(spinal.sim_harness.robots.__file__).with_name("arm")


def write_urdf(robot, path, interface):
    """Describe a robot as a ROS user would, with its joints' damping, its sites and a `<ros2_control>`."""
    root, model = ElementTree.fromstring(robot_description(robot).urdf), load_model(robot.model_path).model
    control = SubElement(root, "ros2_control", name="system", type="system")
    SubElement(SubElement(control, "hardware"), "plugin").text = "gz_ros2_control/GazeboSimSystem"
    for name in robot.joints:
        damping = str(model.joint(name).damping[0])
        SubElement(root.find(f"joint[@name='{name}']"), "dynamics", damping=damping)
        SubElement(SubElement(control, "joint", name=name), "command_interface", name=interface)
    if robot.fixed_base:
        _attach(root, "world", "base_link", "world", (0, 0, 0))
        for site in map(model.site, range(model.nsite)):
            if site.bodyid[0]:
                _attach(root, model.body(site.bodyid[0]).name, site.name, site.name, site.pos)
    ElementTree.ElementTree(root).write(path)
    return path


def _attach(root, parent, child, new, position):
    SubElement(root, "link", name=new)
    joint = SubElement(root, "joint", name=f"{parent}_to_{child}", type="fixed")
    SubElement(joint, "parent", link=parent)
    SubElement(joint, "child", link=child)
    SubElement(joint, "origin", xyz=" ".join(map(str, position)))


def confirmed_robot(urdf, drive, change=lambda content: None):
    """Run `spinal init`, accept its guesses and gaps, and let `change` edit the file's content."""
    path = urdf.with_name("robot.yaml")
    robot = write_starter(urdf, path, drive).robot
    content = yaml.safe_load(path.read_text())
    for entry in (content, content.get("imu", {}), *content["buses"].values(), *content["joints"].values()):
        entry.pop("guessed", None)
    content["acknowledge"] = sorted({gap for joint in robot.joints.values() for gap in joint.gaps})
    change(content)
    path.write_text(with_end_mark(yaml.safe_dump(content, sort_keys=False)))
    return path


def arm_robot(folder, drive, change=lambda content: None):
    """Return a robot file for the bundled arm's URDF, with the bundled file's workspace and limits."""
    bundled = load_robot(ARM / "robot.yaml")
    urdf = write_urdf(bundled, folder / "arm.urdf", "effort" if drive == "ros2/effort" else "position")

    def guard(content):
        content["workspace"] = bundled.workspace.model_dump(mode="json", exclude_unset=True)
        for name, joint in content["joints"].items():
            joint["target_limits"] = bundled.joints[name].target_limits.model_dump(exclude_none=True)
        change(content)

    return confirmed_robot(urdf, drive, guard)
