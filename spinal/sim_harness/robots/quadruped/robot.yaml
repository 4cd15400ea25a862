# The bundled quadruped. It exists only in simulation: if you build one, confirm what is guessed.
format: 1
name: quadruped
model: quadruped.xml
servo_hz: 1000
buses:  # three drives at 1 kHz fill a bus
  front_left: {interface: socketcan, channel: can0, bitrate: 1000000}
  front_right: {interface: socketcan, channel: can1, bitrate: 1000000}
  rear_left: {interface: socketcan, channel: can2, bitrate: 1000000}
  rear_right: {interface: socketcan, channel: can3, bitrate: 1000000}
imu: {driver: hipnuc, port: /dev/ttyUSB0, baud: 921600, rate_hz: 500, mount_rpy_deg: [0, 0, 0]}
joints:
  FL_hip: {bus: front_left, drive: damiao/DM8006, id: 1, sign: 1, zero_rad: 0.0, max_torque_nm: 20,
    range_rad: [-0.8, 0.8], rest_rad: 0.0, max_speed_rad_s: 30, rated_torque_nm: 8,
    guessed: [sign, zero_rad, max_speed_rad_s]}
  FL_thigh: {bus: front_left, drive: damiao/DM8006, id: 2, sign: 1, zero_rad: 0.0, max_torque_nm: 20,
    range_rad: [-1.0, 2.6], rest_rad: 1.35, max_speed_rad_s: 30, rated_torque_nm: 8,
    guessed: [sign, zero_rad, max_speed_rad_s]}
  FL_knee: {bus: front_left, drive: damiao/DM8006, id: 3, sign: 1, zero_rad: 0.0, max_torque_nm: 20,
    range_rad: [-2.75, -0.4], rest_rad: -2.65, max_speed_rad_s: 30, rated_torque_nm: 8,
    guessed: [sign, zero_rad, max_speed_rad_s]}
  FR_hip: {bus: front_right, drive: damiao/DM8006, id: 1, sign: 1, zero_rad: 0.0, max_torque_nm: 20,
    range_rad: [-0.8, 0.8], rest_rad: 0.0, max_speed_rad_s: 30, rated_torque_nm: 8,
    guessed: [sign, zero_rad, max_speed_rad_s]}
  FR_thigh: {bus: front_right, drive: damiao/DM8006, id: 2, sign: -1, zero_rad: 0.0, max_torque_nm: 20,
    range_rad: [-1.0, 2.6], rest_rad: 1.35, max_speed_rad_s: 30, rated_torque_nm: 8,
    guessed: [sign, zero_rad, max_speed_rad_s]}
  FR_knee: {bus: front_right, drive: damiao/DM8006, id: 3, sign: -1, zero_rad: 0.0, max_torque_nm: 20,
    range_rad: [-2.75, -0.4], rest_rad: -2.65, max_speed_rad_s: 30, rated_torque_nm: 8,
    guessed: [sign, zero_rad, max_speed_rad_s]}
  RL_hip: {bus: rear_left, drive: damiao/DM8006, id: 1, sign: -1, zero_rad: 0.0, max_torque_nm: 20,
    range_rad: [-0.8, 0.8], rest_rad: 0.0, max_speed_rad_s: 30, rated_torque_nm: 8,
    guessed: [sign, zero_rad, max_speed_rad_s]}
  RL_thigh: {bus: rear_left, drive: damiao/DM8006, id: 2, sign: 1, zero_rad: 0.0, max_torque_nm: 20,
    range_rad: [-1.0, 2.6], rest_rad: 1.35, max_speed_rad_s: 30, rated_torque_nm: 8,
    guessed: [sign, zero_rad, max_speed_rad_s]}
  RL_knee: {bus: rear_left, drive: damiao/DM8006, id: 3, sign: 1, zero_rad: 0.0, max_torque_nm: 20,
    range_rad: [-2.75, -0.4], rest_rad: -2.65, max_speed_rad_s: 30, rated_torque_nm: 8,
    guessed: [sign, zero_rad, max_speed_rad_s]}
  RR_hip: {bus: rear_right, drive: damiao/DM8006, id: 1, sign: -1, zero_rad: 0.0, max_torque_nm: 20,
    range_rad: [-0.8, 0.8], rest_rad: 0.0, max_speed_rad_s: 30, rated_torque_nm: 8,
    guessed: [sign, zero_rad, max_speed_rad_s]}
  RR_thigh: {bus: rear_right, drive: damiao/DM8006, id: 2, sign: -1, zero_rad: 0.0, max_torque_nm: 20,
    range_rad: [-1.0, 2.6], rest_rad: 1.35, max_speed_rad_s: 30, rated_torque_nm: 8,
    guessed: [sign, zero_rad, max_speed_rad_s]}
  RR_knee: {bus: rear_right, drive: damiao/DM8006, id: 3, sign: -1, zero_rad: 0.0, max_torque_nm: 20,
    range_rad: [-2.75, -0.4], rest_rad: -2.65, max_speed_rad_s: 30, rated_torque_nm: 8,
    guessed: [sign, zero_rad, max_speed_rad_s]}
