"""The reference motion that a tracking policy follows: its frames, their files, and how they are played.

A motion is sampled at import, so there is only one way to play it: each step's frame is written as signals.
The servo holds no frames. It judges tilt against the direction of gravity that comes with each result.
"""
