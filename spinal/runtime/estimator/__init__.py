"""Base velocity and foot contacts, from the IMU, encoders, joint torques and the robot's model."""
