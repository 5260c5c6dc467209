"""What a model does, beyond one simulation: equilibria, stability and residuals."""
