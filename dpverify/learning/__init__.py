"""The built-in learners: their calibration, their faults, and the engine that runs them."""
