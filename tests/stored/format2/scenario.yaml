# A scenario for `spinal validate`. Any key but `format` may be left out.
format: 2
seed: 0

# A range is [low, high] or one number; null is the policy's own. target_m is for an arm, and numbers for a command of named numbers.
commands:
  vx: null
  vy: null
  yaw_rate: null
  target_m: null
  numbers: {"lift": [0.2, 0.3]}
  stand_share: 0.15
  hold_s: [5.0, 8.0]
  per_episode: 3

# The scores come from these episodes. Sweeps start from the same conditions.
nominal_episodes: 4
nominal:
  ground_friction: null
  mass_scale: 1.0
  mass_scatter: 0.0
  motor_gain: 1.0
  joint_friction_nm: null
  sensor_noise: 0.0
  start_offset_rad: 0.0
  push_m_s: 0.0
  delay_ms: 0.0

# Each episode draws from every range; null keeps the nominal value.
randomised:
  episodes: 60
  ground_friction: [0.4, 1.8]
  mass_scale: [0.8, 1.2]
  motor_gain: [0.9, 1.1]
  joint_friction_nm: [0.05, 0.2]
  start_offset_rad: [0.15, 0.15]
  sensor_noise: [0.5, 1.5]
  push_m_s: [0.0, 0.5]
  delay_ms: [10.0, 30.0]

# One variable at a time, with this many episodes at each value; [] skips a variable.
sweeps:
  episodes: 2
  ground_friction: [0.1, 0.2, 0.4, 1.0, 1.8, 3.0]
  mass_scale: [0.5, 0.8, 1.2, 1.5, 2.0]
  motor_gain: [0.5, 0.7, 0.9, 1.1, 1.5, 2.0]
  joint_friction_nm: [0.05, 0.5, 1.0, 2.0]
  start_offset_rad: [0.15, 0.3, 0.6]
  sensor_noise: [1.0, 4.0, 16.0]
  push_m_s: [0.5, 1.0, 1.5, 2.5]

# The delay margin is the longest delay at which all of these episodes survive.
delay_search:
  episodes: 3
  up_to_ms: 100

# An error may be as large as the larger of its two bounds. A share is from 0 to 1.
thresholds:
  max_tilt_rad: 0.5
  step_response_s: 3.0
  speed_error_m_s: 0.1
  speed_error_share: 0.15
  turn_error_rad_s: 0.15
  turn_error_share: 0.2
  roll_deg: 10.0
  pitch_deg: 10.0
  rated_torque_share: 1.0
  saturated_share: 1.0
  asymmetry: 0.2
  misplacement: 0.15
  dragging_share: 0.25
  same_side_share: 0.2
  reach_error_m: 0.08
  reach_error_deg: 5.0
  jitter_share: 0.1
  standing_steps_hz: 0.5
  success_rate: 0.9
  delay_margin_ms: 0.0
