"""`botpost fuzz`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from botpost.cli.terminal import complain, printable
from botpost.providers.extras import missing_extra
from botpost.statemachines.compiler import Spec, default_spec
from botpost.statemachines.loader import SpecError

if TYPE_CHECKING:
    from botpost.conformance.fuzz.episode import Failure
    from botpost.conformance.fuzz.machine import Campaign
    from botpost.conformance.fuzz.mutants import Corpus
    from botpost.policy import Policy

app = typer.Typer()

_File = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, help="A JSON file of Policy settings.")
]
_Folder = Annotated[
    Path | None,
    typer.Option(exists=True, file_okay=False, help="An edited copy of the spec's folder."),
]
_Server = Annotated[
    str | None,
    typer.Option(metavar="URL", help="A PostgreSQL server on which to make scratch databases."),
]
_Mutants = Annotated[
    bool, typer.Option("--mutants", help="Then replay the episodes under mutated specs.")
]


@app.command()
def fuzz(
    seconds: Annotated[float, typer.Option(min=0.1, help="How long to run.")] = 60,
    seed: Annotated[int, typer.Option(help="The same seed plays the same episodes.")] = 0,
    episodes: Annotated[int | None, typer.Option(min=1, help="A count, instead of a time.")] = None,
    policy: _File = None,
    postgres: _Server = None,
    spec: _Folder = None,
    out: Annotated[Path, typer.Option(dir_okay=False, help="Where a failure is written.")] = Path(
        "fuzz-failure.jsonl"
    ),
    mutants: _Mutants = False,
    only: Annotated[str, typer.Option(help="Mutate only rules whose names begin so.")] = "",
) -> None:
    """Play random scenarios against the oracle and the invariants. Exits 1 on a failure."""
    try:
        from botpost.conformance.fuzz.machine import Campaign
    except ModuleNotFoundError as error:
        complain(str(missing_extra("testing", error.name)))
        raise typer.Exit(2) from None
    from botpost.conformance.fuzz.episode import Failure, postgres_stores, sqlite_store
    from botpost.conformance.fuzz.mutants import Corpus

    stores, corpus = postgres_stores(postgres) if postgres else sqlite_store, Corpus()
    campaign = Campaign(seed, _policy(policy), stores, _spec(spec), corpus.add if mutants else None)
    if not any(rule.startswith(only) for rule in campaign.rules):
        raise typer.BadParameter("no rule's name begins so", param_hint="--only")
    try:
        campaign.run(episodes=episodes) if episodes else campaign.run(seconds)
    except Failure as failure:
        _report(campaign)
        _save(failure, out, f" --spec {spec}" if spec else "")
        raise typer.Exit(1) from None
    _report(campaign)
    print("".join(f"  not fired: {rule}\n" for rule in campaign.unfired), end="", flush=True)
    if mutants and not _kills_all(corpus, campaign.spec, only):
        raise typer.Exit(1)


def _spec(folder: Path | None) -> Spec:
    from botpost.conformance.check import load_whole

    try:
        return load_whole(folder) if folder else default_spec()
    except SpecError as error:
        raise typer.BadParameter(str(error), param_hint="--spec") from None


def _policy(path: Path | None) -> "Policy | None":
    from pydantic import ValidationError

    from botpost.errors import from_validation
    from botpost.policy import Policy

    if path is None:
        return None
    try:
        return Policy.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise typer.BadParameter(from_validation(error).advice, param_hint="--policy") from None


def _report(campaign: "Campaign") -> None:
    rules, rate = len(campaign.rules), campaign.steps / campaign.seconds
    played = f"{campaign.episodes:,} episodes, {campaign.steps:,} steps"
    print(f"seed {campaign.seed}: {played} in {campaign.seconds:.1f} s, {rate:,.0f} steps/s")
    print(f"{rules - len(campaign.unfired)} of {rules} rules fired")


def _save(failure: "Failure", out: Path, options: str) -> None:
    for violation in failure.violations:
        complain(violation)
    try:
        out.write_text(failure.scenario(), encoding="utf-8")
    except OSError as error:
        complain(f"{out}: {error.strerror}. Here is the scenario.")
        print(failure.scenario(), end="")
    else:
        complain(f"Shrunk to {len(failure.lines)} steps. Run: botpost replay {out}{options}")


def _kills_all(corpus: "Corpus", spec: Spec, only: str) -> bool:
    """All but those that the explorer cannot tell from the spec."""
    from rich.console import Console
    from rich.progress import track

    from botpost.conformance.fuzz.mutants import mutants

    console, fates = Console(stderr=True), Counter[str]()
    chosen = [mutant for mutant in mutants(spec) if mutant.rule.startswith(only)]
    judged, quiet = corpus.judge(chosen, spec), not console.is_terminal
    for mutant, fate in track(judged, "mutants", len(chosen), console=console, disable=quiet):
        fates[fate] += 1
        if fate != "killed":
            print(printable(f"  {fate}: {mutant}"), flush=True)
    tally = ", ".join(f"{fates[fate]:,} {fate}" for fate in ("killed", "equivalent", "survived"))
    print(f"{len(chosen):,} mutants: {tally}")
    return not fates["survived"]
