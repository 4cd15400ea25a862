"""The link to a robot that `ros2_control` drives. Only `bridge/` uses ROS, in processes of its own."""
