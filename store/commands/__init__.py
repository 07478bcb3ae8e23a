"""Commands: functions of a transaction that measure facts, look up a rule and apply its effects.

A command may be run again after a rollback, so it touches nothing but the transaction. To refuse
and leave nothing behind it raises `Refused`; to commit its work and still refuse, it returns one.

One message's path: `ingress` → `revisions` → `admission` → `attention`, then `turns` → `replies` →
`outbox` → `dispatch` → `echoes`.
"""
