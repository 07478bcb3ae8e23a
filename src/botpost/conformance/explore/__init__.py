"""Breadth-first exploration of the spec.

A *world* (`worlds`) is an opening and a few scenario steps to use as moves. `model` plays them in
memory, through the compiled tables and the pure functions that the store runs. `witness` judges
each step, `search` tries every order, and `replay` holds the model to the real store.
"""
