"""What `post.serve` runs: consumers, turns and the dispatcher. It decides nothing itself.

One thread, the `loop`, owns all the scheduling state. It reads what is ready, submits the commands
that take it, and hands each handler and provider call to another thread or to an event loop. The
store is the only queue: a commit's signal is a hint to look now, and every tick looks anyway.
"""
