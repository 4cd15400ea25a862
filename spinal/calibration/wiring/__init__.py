"""Which joint each motor turns, and which way."""

from spinal.calibration.wiring.procedure import wiring

__all__ = ["wiring"]
