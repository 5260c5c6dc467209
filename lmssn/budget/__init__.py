"""The search for the most accurate model within the budget of an ECU."""
