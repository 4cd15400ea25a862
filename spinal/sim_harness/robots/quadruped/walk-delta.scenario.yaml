# What `walk-delta` is held to: spinal validate robot.yaml walk-delta.onnx --scenario walk-delta.scenario.yaml
format: 1
commands: {vx: [0.5, 1.2], vy: 0, yaw_rate: 0}
