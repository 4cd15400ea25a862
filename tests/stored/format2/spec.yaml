# Keep the line '# end of file': it shows that this file is whole.
# Edit, then: spinal export POLICY.onnx --spec THIS.yaml -o NEW.onnx
format: 2
rate_hz: 50.0
joint_defaults: {mode: offset, torque_limit_nm: 100.0, scale: 1.0}
joints:
  - {name: shoulder, mode: offset, default_rad: 0.4, kp: 100.0, kd: 3.0}
  - {name: elbow, mode: hold, default_rad: 0.0, kp: 10.0, kd: 0.3}
  - {name: wrist, mode: hold, default_rad: 0.0, kp: 10.0, kd: 0.3}
observations:
  - {term: command}
command: {kind: numbers, numbers: [{name: vx, rest: 0.0, on_lapse: rest}, {name: lift, rest: 0.1, on_lapse: stay, on_stop: rest}]}
command_ranges:
  - [-0.3, 0.3]
  - [0.0, 0.4]
# end of file
