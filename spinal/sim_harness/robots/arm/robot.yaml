format: 1
name: arm
model: arm.xml
fixed_base: true
servo_hz: 1000
buses:
  arm: {interface: socketcan, channel: can0, bitrate: 1000000, guessed: [channel]}
workspace:
  margin_m: 0.02
  keep_out:
    wall: {x_m: [-1.3, -1.1], y_m: [-1.5, 1.5], z_m: [0, 2]}
joints:
  shoulder:
    bus: arm
    drive: damiao/DM8009
    id: 1
    ratio: 1.75   # a belt, so that all of the damping fits the drive; on the host, a late bus makes it unstable
    range_rad: [-6.5, 6.5]   # a full turn each way, so the way to the target may cross ±π
    rest_rad: -1.0472
    max_speed_rad_s: 6
    max_torque_nm: 40
    rated_torque_nm: 20
    target_limits: {speed_rad_s: 2.5, acceleration_rad_s2: 70}
    guessed: [id, sign, zero_rad, ratio]
  elbow:
    bus: arm
    drive: damiao/DM4310
    id: 2
    range_rad: [-6.5, 6.5]
    rest_rad: -1.0472
    max_speed_rad_s: 6
    max_torque_nm: 7
    rated_torque_nm: 3
    target_limits: {speed_rad_s: 2.5, acceleration_rad_s2: 70}
    guessed: [id, sign, zero_rad]
