"""Generated conformance tests: for each rule of the spec, a shortest scenario that fires it.

"Shortest" means within the openings and moves of the explorer's worlds. A scenario expects only
what the core gives in memory, where a world reaches the rule there. Elsewhere it expects the rule's
own refusal or outcome.
"""

from botpost.conformance.explore.worlds import Line
from botpost.conformance.vectors.derivation import Derivation, Vector, derive
from botpost.conformance.vectors.files import export
from botpost.conformance.vectors.running import failures
from botpost.statemachines.compiler import Spec


def scenarios(spec: Spec) -> dict[str, list[Line]]:
    """The steps of each rule's scenario. A rule that no search reaches is left out."""
    return {rule: vector.lines(spec) for rule, vector in derive(spec).vectors.items()}


__all__ = ["Derivation", "Vector", "derive", "export", "failures", "scenarios"]
