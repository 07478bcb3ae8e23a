"""The pure half of the core: load and compile the spec, measure facts, update registers.

Nothing here reads a clock or a database. The spec's own files are the only input.
"""
