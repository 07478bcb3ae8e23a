"""Plays each step on the store and on the oracle, and holds the store to every invariant."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, replace
from typing import Any

from botpost.conformance.invariants import Violation, check_store, loops, traced
from botpost.conformance.invariants.draining import drain
from botpost.conformance.invariants.traced import Request, Run
from botpost.conformance.oracle import Oracle, Unmodelled
from botpost.conformance.snapshot import Snapshot, every_row
from botpost.conformance.stage import Result, Stage
from botpost.conformance.steps.base import parse
from botpost.conformance.twin import Twin
from botpost.errors import invalid
from botpost.statemachines.compiler import Step
from botpost.store.database import Commit

_MAX_COMMITS_A_STEP = 1_000
_UNSENT = "not-sent", "rejected"


class Runaway(BaseException):
    """A step that never ends. It is no `Exception`, so that it gets out of a listener."""


class Judge:
    """It must see a store's every step. After a violation, its later verdicts mean little."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.oracle = stage, Oracle()
        self.expected: Result = {}
        """The oracle's result for the latest step."""
        self.fired: list[Step] = []
        self.steps = 0
        empty = stage.post._db.read(Snapshot)
        self._run = Run(empty, empty, stage.post._db.policy, found=empty.view())
        self._commits, self._trusting = 0, False
        self._begun: list[Request] = []
        self._recorded: set[int] = set()
        self._twin: Twin | None = None
        stage.judge = self

    def heard(self, commit: Commit) -> None:
        self.fired += commit.steps
        self._commits += bool(commit.seconds)
        if self._commits > _MAX_COMMITS_A_STEP:
            raise Runaway

    def play(self, line: Mapping[str, Any]) -> Result:
        self.fired = []
        if line["do"] == "twin":
            return self._add_twin()
        if line["do"] != "drain":
            return self._play(line)
        violations: list[str] = []
        for each in drain(self.oracle.world):
            if violations := self._play(each)["violations"]:
                break
        self.expected = {}
        return {"rules": [step.rule for step in self.fired], "violations": violations}

    def _add_twin(self) -> Result:
        if self.steps:
            raise invalid("do", "twin must come straight after judge")
        self._twin = Twin(self.stage)
        return {"rules": [], "violations": []}

    def _play(self, line: Mapping[str, Any]) -> Result:
        step, self._commits = parse(line), 0
        self.steps += 1
        try:
            self.expected = self.oracle.play(line)
        except Unmodelled as gap:
            raise invalid("do", f"the oracle does not cover {gap}") from None
        providers = [declared.provider for declared in self.stage.accounts.values()]
        logs = [(provider, len(provider.sent)) for provider in providers]
        reads = [(provider, len(provider.fetches)) for provider in providers]
        try:
            result = step.perform(self.stage)
            fetches = [(p.name, *astuple(to)) for p, seen in reads for to in p.fetches[seen:]]
            now = self.stage.clock()
            sent = [Request(p.name, each, now) for p, seen in logs for each in p.sent[seen:]]
            self._log(line, result, sent)
            violations = [*self._judge_store(line), *self._judge_result(result, fetches)]
            if self._twin:
                faults = self._twin.follow(line, result, self.expected)
                violations += [Violation("caches_change_nothing", fault) for fault in faults]
        except (Exception, Runaway) as error:
            result = {"rules": list(self.stage.fired)}
            violations = [Violation("no_crash", f"{type(error).__name__}: {error}")]
        return result | {"violations": [str(violation) for violation in violations]}

    def catch_up(self, lines: Iterable[Mapping[str, Any]]) -> None:
        """Play steps that have passed before, without the cost of judging the store."""
        self._trusting = True
        for line in lines:
            self.play(line)
        self._trusting, run, post = False, self._run, self.stage.post
        run.after, run.policy = post._db.read(Snapshot), post._db.policy
        run.found = run.after.view()
        run.stretch = loops.begin(run.after, self.stage.clock(), run.policy)

    def _judge_result(self, result: Result, fetches: list[tuple[Any, ...]]) -> Iterator[Violation]:
        if Counter(fetches) != Counter(allowed := self.oracle.world.fetches):
            yield Violation("oracle", f"fetches should be {allowed}, and are {fetches}")
        for key, value in self.expected.items():
            got = result.get(key)
            if got not in value if isinstance(value, set) else got != value:
                code = f" ({result['code']})" if "code" in result and key == "outcome" else ""
                yield Violation(
                    "oracle", f"result {key!r} should be {value!r}, and is {got!r}{code}"
                )

    def _judge_store(self, line: Mapping[str, Any]) -> Iterator[Violation]:
        if self._trusting:
            return
        run, post = self._run, self.stage.post
        run.line, run.before, run.expected = line, run.after, self.oracle.view()
        run.now, run.asked = self.stage.clock(), self.oracle.asked() if run.requests else {}
        if self._commits:
            run.after, run.policy = post._db.read(Snapshot), post._db.policy
        if changed := run.after.changes(run.before):
            run.found = run.after.view()
            yield from check_store(post, changed)
        run.every_row = post._db.read(every_row) if '"purge"' in json.dumps(line) else {}
        if line["do"] == "drained":
            run.dead_ends = {dead_end.id for dead_end in post.status(limit=10_000).dead_ends}
        for check in traced.CHECKS:
            yield from (Violation(check.__name__, fault) for fault in check(run))
        for kind, expected in run.expected.items():
            if kind != "message":
                faults = traced.differences(expected, run.found[kind])
                yield from (Violation("oracle", f"{kind} {fault}") for fault in faults)

    def _log(self, line: Mapping[str, Any], result: Result, sent: list[Request]) -> None:
        """Keep the provider's side of the story: what reached it, and what it said."""
        run, stage, unsent = self._run, self.stage, line.get("provider") in _UNSENT
        run.refused = result.get("outcome") == "refused"
        run.earlier += run.requests
        run.requests = [replace(request, may_have_arrived=not unsent) for request in sent]
        for attempt in stage.attempts[len(self._begun) :]:
            self._begun.append(Request(attempt.account, attempt.outgoing, stage.clock()))
            run.requests.append(self._begun[-1])
        if line["do"] == "record" and "state" in result:
            nth = line.get("attempt") or len(self._begun)
            if nth not in self._recorded:
                self._recorded.add(nth)
                self._begun[nth - 1].may_have_arrived = not unsent
        if line.get("as") == "resend" and result["outcome"] == "resolved":
            keys = stage.send(line["intent"]).keys
            for request in run.earlier:
                request.overruled |= request.key in keys
