"""Loads a robot's MJCF or URDF, and repairs what MuJoCo would refuse or misread."""
