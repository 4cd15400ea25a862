"""The link to a Unitree Go2, Go2-W, G1, H1 or H1-2, over Cyclone DDS.

A fork does not copy that library's threads, so the servo and the supervisor each load their own copy and
match the robot before a run. The supervisor's writer is silent until it takes over.
"""
