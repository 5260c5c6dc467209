"""The compiler: step program, lowering to a number format, back ends and verifier."""
