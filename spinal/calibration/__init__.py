"""From a pile of motors to free standing: calibration steps, and the ladder on the rig."""
