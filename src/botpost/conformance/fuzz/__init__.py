"""Stateful fuzzing: random scenarios, played before the judge.

`generator` casts an episode and `moves` writes its steps, looking at the oracle to choose ones that
matter. `machine` is the Hypothesis state machine around them, and the only module that needs the
`testing` extra. `episode` plays and shrinks, and `mutants` shows that the judge can fail.
"""
