format: 1
name: arm
model: arm.xml
fixed_base: true
servo_hz: 1000
buses:
  arm: {interface: socketcan, channel: can0, bitrate: 1000000, guessed: [channel]}
joints:
  shoulder:
    bus: arm
    drive: damiao/DM8009
    id: 1
    range_rad: [-6.5, 6.5]   # a full turn each way, so the way to the target may cross ±π
    max_speed_rad_s: 6
    max_torque_nm: 40
    rated_torque_nm: 20
    inertia_kg_m2: 0.16
    stand_kd: 8
    target_limits: {speed_rad_s: 2.5, acceleration_rad_s2: 50}
    guessed: [id, sign, zero_rad]
  elbow:
    bus: arm
    drive: damiao/DM4310
    id: 2
    range_rad: [-6.5, 6.5]
    max_speed_rad_s: 6
    max_torque_nm: 7
    rated_torque_nm: 3
    inertia_kg_m2: 0.007
    target_limits: {speed_rad_s: 2.5, acceleration_rad_s2: 50}
    guessed: [id, sign, zero_rad]
