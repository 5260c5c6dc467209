"""Test signals for the next run of a bench."""
