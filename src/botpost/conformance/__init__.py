"""Scenarios, and the checks of the spec and of the core against it."""
