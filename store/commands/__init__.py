"""What the store adds to the core: ingress in batches, its short cuts, and the work that is SQL.

Most jobs are functions of the core, which `store.jobs` runs as they are. `preloads` says what to
fetch for them. Set-up, finding due work and choosing what to purge are written in SQL.
"""
