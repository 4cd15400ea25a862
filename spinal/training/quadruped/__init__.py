"""PPO for the bundled quadruped."""
