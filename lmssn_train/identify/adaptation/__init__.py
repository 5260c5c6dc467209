"""Adapt a trained model to new data, without losing what it knows."""
