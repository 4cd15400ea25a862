# What `walk` is held to: spinal validate robot.yaml walk.onnx --scenario walk.scenario.yaml
format: 1
commands: {vx: [0.5, 1.2], vy: 0, yaw_rate: 0}
thresholds:
  step_response_s: 1
  speed_error_share: 0.07
  speed_error_m_s: 0.035
  roll_deg: 5
  pitch_deg: 5
  success_rate: 0.95
  delay_margin_ms: 40
