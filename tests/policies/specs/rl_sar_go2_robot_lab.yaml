format: 1
rate_hz: 50
joint_defaults: {mode: offset, kp: 20, kd: 0.5, torque_limit_nm: 23.5, scale: 0.25, action_clip: 100}
joints:
  - {name: FR_hip_joint, default_rad: 0.0, scale: 0.125}
  - {name: FR_thigh_joint, default_rad: 0.8}
  - {name: FR_calf_joint, default_rad: -1.5}
  - {name: FL_hip_joint, default_rad: 0.0, scale: 0.125}
  - {name: FL_thigh_joint, default_rad: 0.8}
  - {name: FL_calf_joint, default_rad: -1.5}
  - {name: RR_hip_joint, default_rad: 0.0, scale: 0.125}
  - {name: RR_thigh_joint, default_rad: 0.8}
  - {name: RR_calf_joint, default_rad: -1.5}
  - {name: RL_hip_joint, default_rad: 0.0, scale: 0.125}
  - {name: RL_thigh_joint, default_rad: 0.8}
  - {name: RL_calf_joint, default_rad: -1.5}
observations:
  - {term: angular_velocity, scale: 0.25, clip: 100, clip_first: false}
  - projected_gravity
  - {term: command, clip: 100}
  - {term: joint_position_relative, clip: 100}
  - {term: joint_velocity, scale: 0.05, clip: 100, clip_first: false}
  - {term: last_action, stage: clipped}
