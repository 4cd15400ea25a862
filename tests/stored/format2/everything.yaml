# Nearly every field of a robot file. It is read, and never run.
format: 2
name: everything
model: turntable.xml
servo_hz: 250
fixed_base: true
needs_support: true
pd: drive
acknowledge: [no_enabled_bit, no_timeout]
recording: {folder: recordings, max_gb: 0.5}
buses:
  left: {interface: socketcan, channel: can0, bitrate: 1000000, usb_port: "1-2:1.0", guessed: [channel]}
  right: {interface: slcan, channel: /dev/ttyACM0, bitrate: 500000, options: {tty_baudrate: 2000000}}
  fast: {channel: can1, data_bitrate: 4000000}
imu: {driver: xsens, port: /dev/ttyUSB0, baud: 460800, rate_hz: 200, mount_rpy_deg: [180, 0, 90],
  gyro_bias_rad_s: [0.001, -0.002, 0.003], behind: {shoulder: [0, 0, 1]}}
estop:
  - {input: serial, device: /dev/ttyUSB1, line: cts}
  - {input: gpio, device: /dev/gpiochip0, line: 17}
safety:
  drive_timeout_ms: 120
  servo_silence_ms: 20
  supervisor_silence_ms: 110
  drive_silence_ms: 30
  imu_silence_ms: 60
  overrun_ms: 90
  setup_timeout_ms: 1500
  command_timeout_ms: 200
  policy_timeout_periods: 2.5
  max_tilt_rad: 0.8
  range_margin_rad: 0.1
  encoder_jump_rad: 0.25
  overspeed_ms: 40
  warn_temperature_c: 65
  stop_temperature_c: 80
  supply_v: [40, 54]
  overload_time_s: 20
  bus_silence_ms: 60
  stall_ms: 150
  blocked_ms: 400
  hard_stop_rad: 0.05
  arming_error_rad: 0.2
  ramp_s: 2
  settle_s: 1
  support_wait_s: 4
  damping_s: 2
workspace:
  margin_m: 0.03
  keep_out:
    post: {x_m: [0.8, 1.2], y_m: [-0.05, 0.05], z_m: [0, 1], rpy_deg: [0, 0, 30]}
  may_touch: [[base, upper]]
joints:
  shoulder: {bus: left, drive: damiao/DM8009, id: 0x01, reply_id: 0x21, sign: -1, zero_rad: 0.3, ratio: 1.25,
    range_rad: [-2, 2], max_speed_rad_s: 20, max_torque_nm: 30, rated_torque_nm: 15, rest_rad: -0.6,
    hold_rad: 0.2, stand_kp: 60, stand_kd: 2, damping_kd: 2.5, pd: host, inertia_kg_m2: 0.07,
    target_limits: {position_rad: [-1.8, 1.8], speed_rad_s: 3, acceleration_rad_s2: 50},
    drive_ranges: {position_rad: 12.5, speed_rad_s: 45, torque_nm: 54, turn_rad: 6.283185},
    measured: {delay_ms: 3, friction_nm: 0.21, damping_nm_s_rad: 0.02, rotor_inertia_kg_m2: 0.01,
      torque_gain: 0.94, plus_minus: {delay_ms: 1, friction_nm: 0.014, torque_gain: 0.06}}, zeroed_with: {bus: left, drive: damiao/DM8009, id: 1, sign: -1, ratio: 1.25}}
  elbow: {bus: right, drive: mit/AK80-9, id: 2, range_rad: [-1, 2.5], max_speed_rad_s: 20, max_torque_nm: 15,
    rest_rad: 1.5, options: {temperature_offset_c: 40}, guessed: [sign], zeroed_with: {bus: right, drive: mit/AK80-9, id: 2, sign: 1, ratio: 1.0, linkage: x3621312107df347e}}
  wrist: {bus: left, drive: robstride/RS02, id: 3, identity: 123456789, range_rad: [-1.5, 1.5],
    max_speed_rad_s: 20, max_torque_nm: 5, rest_rad: 0.1, grips: true, zeroed_with: {bus: left, drive: robstride/RS02, id: 3, sign: 1, ratio: 1.0, linkage: x46cdd30c07e64d63}}
  wheel: {bus: fast, drive: moteus/r4, id: 7, continuous: true, max_speed_rad_s: 40, max_torque_nm: 8}
  pitch: {bus: fast, drive: moteus/c1, id: 8, range_rad: [-0.4, 0.4], max_speed_rad_s: 20, max_torque_nm: 8, zeroed_with: {bus: fast, drive: moteus/c1, id: 8, sign: 1, ratio: 1.0, linkage: xee30370505282f49}}
  roll: {bus: fast, drive: moteus/c1, id: 9, range_rad: [-0.2, 0.2], max_speed_rad_s: 20, max_torque_nm: 8, zeroed_with: {bus: fast, drive: moteus/c1, id: 9, sign: 1, ratio: 1.0, linkage: xe14bd1e268333d11}}
linkages:
  belt:
    joints: [elbow, wrist]
    matrix: [[1, 0], [1, 1]]
  ankle:
    joints: [pitch, roll]
    hinges: [{axis: [0, 1, 0]}, {axis: [1, 0, 0], at_m: [0, 0, -0.0176]}]
    cranks:
      - {axis: [0, 1, 0], at_m: [0, 0.025, 0.22], tip_m: [-0.04, 0.025, 0.22], foot_m: [-0.035, 0.025, 0]}
      - {axis: [0, 1, 0], at_m: [0, -0.025, 0.15], tip_m: [-0.04, -0.025, 0.15], foot_m: [-0.035, -0.025, 0]}
