"""A stand-in for `ros2_control`, in front of Gazebo or of plain joints."""
