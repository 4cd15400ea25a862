"""All that runs in the servo's tick. Its tests must take every branch, and kill every mutant.

All that the servo needs of a policy is in a slot of `profiles`, filled before the policy is offered.
A switch waits until no policy step is under way, because all policies share one set of inputs.
"""
