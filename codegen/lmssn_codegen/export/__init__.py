"""From a step program to an export folder."""
