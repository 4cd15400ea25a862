"""`spinal-bridge`, which carries packets between the servo and ROS 2, and its standby. It needs no numba."""
