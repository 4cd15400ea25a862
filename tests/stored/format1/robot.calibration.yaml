# Written by `spinal calibrate`. Delete it to start again.
format: 1
hardware:
  subject: ''
  steps: {}
simulation:
  subject: ''
  steps:
    scan: {at: '2027-01-02 09:20:59+00:00', inputs: x5bfbe8efb6d65b1f}
    imu: {at: '2027-01-02 09:21:01+00:00', inputs: x54b2b32e73ae4280}
    rough: {at: '2027-01-02 09:21:01+00:00', inputs: x5bfbe8efb6d65b1f}
  reference:
    pose_rad: {wrist: 0.0, shoulder: 0.0, wheel: 0.0, elbow: 0.0}
    motors_rad: {left/3: 0.21382, right/1: 0.32292, right/7: 0.04597, left/2: 1.18544}
