"""Recurrent networks in state-space form."""
