"""Joins an emulated adapter to the state of a simulated bus."""

from spinal.common.records import as_array
from spinal.sim_harness.memory import World


class SimulatedWires:
    """The `BusWires` of one bus of the simulator."""

    def __init__(self, world: World, number: int) -> None:
        self._bus = bus = world.buses[number]
        motors = as_array(world.motors)[bus.first_motor : bus.first_motor + bus.motor_count]
        self._powered, self._bitrates = motors["powered"], motors["bitrate"]
        self._bitrate = int(bus.bitrate)

    def set_rates(self, bitrate: int, data_bitrate: int) -> None:
        self._bus.bitrate = self._bitrate = bitrate
        self._bus.data_bitrate = data_bitrate

    def is_acknowledged(self) -> bool:
        return (True, self._bitrate) in zip(self._powered.tolist(), self._bitrates.tolist(), strict=True)
