"""PPO for the bundled quadruped.

Each simulated robot observes and acts through the `Pipeline` that deployment runs, under the runtime's
torque bound, so training and deployment cannot differ there.
"""
