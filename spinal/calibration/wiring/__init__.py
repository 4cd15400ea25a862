"""The `wiring` step, which finds the joint that each motor turns, and its sign."""

from spinal.calibration.wiring.procedure import check_wiring, wiring

__all__ = ["check_wiring", "wiring"]
