"""What `spinal ros` says when it cannot run."""

import sys

import pytest

import spinal


def test_without_rclpy_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    monkeypatch.setitem(sys.modules, "rclpy.exceptions", None)
    with pytest.raises(spinal.Refused, match=r"ros-DISTRO-rclpy.*setup\.bash"):
        spinal.ros()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"hz": 0}, "give 5 to 500"),
        ({"signals": {"cube": "a b"}}, "should be TOPIC"),
        ({"ros_args": ["-r", "__ns:=no slash"]}, "check the topics' names and --ros-args"),
    ],
)
def test_a_bad_option_is_refused(ros_domain, options, reason):
    with pytest.raises(spinal.Refused, match=reason):
        spinal.ros(wait_s=0, **options)


def test_without_a_service_it_says_how_to_start_one(ros_domain):
    with pytest.raises(spinal.Unreachable, match="spinal serve"):
        spinal.ros(wait_s=0)
