"""The core: it measures facts, looks up rules in the spec, and applies their effects.

It reads no clock and knows no database. The store and the explorer both run it, each over its own
`rows.Rows`. `run.py` carries out a rule, and a module named after a table holds that table's code.

One message's path: `ingress` → `revisions` → `admission` → `attention`, then `claims` → `turns` →
`replies` → `outbox` → `attempts` → `echoes`.
"""
