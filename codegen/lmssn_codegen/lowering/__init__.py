"""Passes from a step program in real numbers to a machine program with exact bits."""
