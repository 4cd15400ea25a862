"""Gives emulated drives the settings with which they leave the factory."""

from typing import TYPE_CHECKING

from spinal.sim_harness.emulators import damiao, robstride

if TYPE_CHECKING:
    from spinal.sim_harness.simulator import Simulator

FIRMWARES = {"damiao": damiao, "robstride": robstride}  # the others are set up with their vendors' tools


def reset_to_factory(simulator: "Simulator", fd: bool = False, joints: list[str] | None = None) -> None:
    """Reset these joints' drives, or all. With `fd`, those on a CAN FD bus keep its rates, as a kit's may."""
    for name in simulator.motors if joints is None else joints:
        motor = simulator.motors[name]
        if firmware := FIRMWARES.get(simulator.wiring.joints[name].family.name):
            rates = motor.bitrate, motor.data_bitrate
            firmware.reset(motor)
            if fd and motor.data_bitrate:
                motor.own[damiao.SAVED_BITRATE], motor.own[damiao.SAVED_DATA_BITRATE] = rates
            firmware.EMULATOR.boot(motor)
