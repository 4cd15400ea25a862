"""The configurator of each make, and what can be done with any of them."""

from spinal.common.errors import Refused
from spinal.drivers.imu_setup.hipnuc import HipnucConfigurator
from spinal.drivers.imu_setup.line import SetupLine, open_line
from spinal.drivers.imu_setup.listening import USUAL_BAUDS, HeardImu
from spinal.drivers.imu_setup.settings import ImuConfigurator
from spinal.drivers.imu_setup.witmotion import WitmotionConfigurator
from spinal.drivers.imu_setup.xsens import XsensConfigurator

CONFIGURATORS: dict[str, type[ImuConfigurator]] = {
    "hipnuc": HipnucConfigurator,
    "witmotion": WitmotionConfigurator,
    "xsens": XsensConfigurator,
}


def count_rate_hz(port: str, make: str, baud: int, expected_hz: float) -> int:
    """Return how many usable samples an IMU sends in a second. This only listens."""
    with open_line(port, baud) as line:
        return CONFIGURATORS[make](line).measure_hz([round(expected_hz)])


def ask_for(line: SetupLine, make: str) -> HeardImu | None:
    """Send one make's query at the usual bauds. Use this only on a port that is known to be the IMU's."""
    for baud in dict.fromkeys([line.baud, *USUAL_BAUDS]):
        try:
            line.switch(baud)
        except Refused:
            continue
        if CONFIGURATORS[make](line).answers():
            return HeardImu(line.port, make, baud)
    return None
