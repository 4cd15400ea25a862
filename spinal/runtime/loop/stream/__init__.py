"""Follows a stream of targets: interpolates between them, and limits speed and acceleration.

`waypoints` checks each new target, `reference` interpolates, and `limiter` keeps to the limits. A target
always leaves room to brake, so at speed v it is at least v / (2 x acceleration) seconds behind.
No policy step runs, except with a workspace, where the steps pass the coming targets to the guard.
"""
