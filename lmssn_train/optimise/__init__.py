"""Least-squares training of state-space models on their simulation error."""
