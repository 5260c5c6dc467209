"""Simulation, derivatives and training of any family, from the step program that it states."""
