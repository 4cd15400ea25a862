"""What every step works with: the robot, the person beside it, and scripted motions.

A scripted motion is wrapped as a policy and runs through an ordinary connection, under the usual stops.
Only the scan of a CAN bus sends frames of its own, and those enable nothing.
"""
