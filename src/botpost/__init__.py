"""A verified messaging core for Python bot hosts."""
