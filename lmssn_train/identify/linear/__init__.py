"""Linear models: the start of every nonlinear one."""
