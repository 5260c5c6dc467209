"""The compiler: step program, lowering to a number format, back ends and verifier."""

__version__ = "0.2.0"
