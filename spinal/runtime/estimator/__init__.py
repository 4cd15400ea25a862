"""Base velocity and foot contacts, from the IMU, encoders, joint torques and the robot's model.

Each policy step takes in the servo's ticks since the last step:

1. The legs' inverse dynamics turn the motors' torques into the ground's force on each foot.
2. A Kalman filter integrates the accelerometer. Each standing foot corrects it, less so if it slips.
3. The same comparison shows how much older the joints' readings are than the IMU's, which is compensated.
4. A robot that neither stands nor falls is taken to hang, and its estimate is drawn to zero.
"""
