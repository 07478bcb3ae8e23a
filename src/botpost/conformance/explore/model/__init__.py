"""The core, wired in memory, for one bot, one account and one conversation.

Every decision is a lookup in the compiled spec, and facts and registers come from
`statemachines`. Only the wiring of effects is restated, module for module as in `store.commands`.

Time has three scales: 5 seconds, a minute and a day. A wait ends every timer that is no longer
than it, and leaves the longer ones as they were, which keeps the number of states finite.
"""
