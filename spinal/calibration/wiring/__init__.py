"""The `wiring` step, which finds the joint that each motor turns, and its sign.

All motors first lean both ways, to find their free travel. Each then shakes in two poses. A search flips
signs and swaps joints, to find the layout whose mass matrix best explains the reactions. A joint's margin
is the extra cost of the best layout that differs there, and a person is asked about each small margin.
Any drive might be on any joint of its family, so all of them get the weakest joint's limits.
"""

from spinal.calibration.wiring.procedure import check_wiring, wiring

__all__ = ["check_wiring", "wiring"]
