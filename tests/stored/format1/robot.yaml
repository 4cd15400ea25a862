format: 1
name: turntable
model: turntable.xml
buses:
  left: {channel: can0}
  right: {channel: can1}
imu:
  driver: hipnuc
  port: /dev/ttyUSB0
  mount_rpy_deg: [179.77, 0.12, 90.39]
  rate_hz: 100
  guessed: [mount_rpy_deg]
joints:
  wrist:
    bus: left
    drive: damiao/DM4310
    id: 3
    sign: 1
    zero_rad: -0.2
    ratio: 1.0
    range_rad: [-1.5, 1.5]
    max_speed_rad_s: 28
    max_torque_nm: 5
  shoulder:
    bus: right
    drive: damiao/DM8009
    id: 1
    sign: -1
    zero_rad: 0.3
    ratio: 1.0
    range_rad: [-2, 2]
    max_speed_rad_s: 30
    max_torque_nm: 30
  wheel: {bus: right, drive: damiao/DM6006, id: 7, sign: -1, zero_rad: 0.0, ratio: 1.0, continuous: true, max_speed_rad_s: 40, max_torque_nm: 8}
  elbow:
    bus: left
    drive: damiao/DM8006
    id: 2
    sign: -1
    zero_rad: 0.9
    ratio: 1.25
    range_rad: [-1, 2.5]
    max_speed_rad_s: 25
    max_torque_nm: 15
servo_hz: 250
safety: {ramp_s: 0.3, settle_s: 0.2}
