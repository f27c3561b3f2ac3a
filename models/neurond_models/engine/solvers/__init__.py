"""A solver trains one network. `training_loop` runs the solvers of an ensemble's members and decides when to stop."""
