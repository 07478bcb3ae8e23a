"""Breadth-first exploration of the core.

A *world* (`worlds`) is an opening and a few scenario steps to use as moves. `driver` and
`moves` play them on the core, with its rows in `memory`. `search` tries every order, until no
state has a new `canonical` form. `witness` and `invariants` judge each step and state, and
`replay` holds the rows in memory to those of a real store.
"""
