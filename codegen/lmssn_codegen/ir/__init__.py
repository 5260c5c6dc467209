"""The program representation, and the builder that model families state their equations with."""
