# Edit, then: spinal export POLICY.onnx --spec THIS.yaml -o NEW.onnx
format: 1
rate_hz: 50.0
joint_defaults: {mode: offset, torque_limit_nm: 100.0, scale: 1.0}
joints:
  - {name: shoulder, default_rad: 0.2, kp: 40.0, kd: 1.0}
  - {name: elbow, default_rad: 0.8, kp: 25.0, kd: 0.7}
  - {name: wrist, default_rad: -0.3, kp: 12.0, kd: 0.4}
  - {name: wheel, mode: velocity, default_rad: 0.0, kp: 0.0, kd: 0.5}
observations:
  - {term: gait_clock, period_s: 1.0}
  - {term: command}
  - {term: angular_velocity}
command_ranges:
  - [-1.0, 1.0]
  - [-1.0, 1.0]
  - [-1.0, 1.0]
