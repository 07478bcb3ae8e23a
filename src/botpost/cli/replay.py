"""`botpost replay` and `botpost demo`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from botpost.cli.terminal import brief, complain, printable
from botpost.errors import Refused
from botpost.statemachines.compiler import Spec, default_spec
from botpost.statemachines.loader import SpecError

if TYPE_CHECKING:
    from botpost.conformance.scenario import Played

app = typer.Typer()

_MACHINES = ("revision", "echo", "outbox", "causation.deliver", "fence", "attention", "turn.start")
_ROUTINE = ("fence.check.clear", "outbox.request.proceeds", "outbox.fence", "attention.claim")


def _summary(played: "Played") -> str:
    shown = (
        item for item in played.result.items() if item[0] not in ("rules", "advice", "history")
    )
    return " ".join(f"{key}={brief(value)}" for key, value in shown if value not in ([], {}))


def _cited(spec: Spec, rule: str) -> str:
    return f"{rule} [{', '.join(spec.rules[rule].cite)}]"


def _decisive(played: "Played") -> list[str]:
    """The rules that a reader wants: those of the machines, less the routine ones."""
    fired = dict.fromkeys(played.result["rules"])
    return [rule for rule in fired if rule.startswith(_MACHINES) and not rule.startswith(_ROUTINE)]


def _transcribe(spec: Spec, played: "Played") -> None:
    step = played.step
    fields = step.model_dump(by_alias=True, exclude_unset=True, exclude={"note", "expect"})
    if step.note:
        print(f"     # {printable(step.note)}")
    asked = " ".join(f"{key}={brief(value, 60)}" for key, value in fields.items())
    print(f"{played.line:4} {step.name} {asked}".rstrip())
    if summary := _summary(played):
        print(f"       -> {summary}")
    for rule in _decisive(played):
        print(f"          {_cited(spec, rule)}")


def _holds(path: Path, played: "Played") -> bool:
    if (got := played.mismatch) is not None:
        expected = brief(played.step.expect, 2_000)
        complain(f"{path}:{played.line}: expected {expected}, got {brief(got, 2_000)}")
    return got is None


@app.command()
def replay(
    files: Annotated[list[Path], typer.Argument(help="Scenario files, in JSON Lines.")],
    db: Annotated[str | None, typer.Option(help="An empty store to use, and keep.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one result a step.")] = False,
    spec: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="An edited copy of spec/.")
    ] = None,
) -> None:
    """Play scenarios on a real store. Exits 1 on a failed expectation, 2 on an unreadable line."""
    from botpost.conformance import check, scenario

    if db and files[1:]:
        raise typer.BadParameter("each file needs an empty store, so give one", param_hint="--db")
    held = True
    try:
        rules = check.load_whole(spec) if spec else default_spec()
        for path, steps in [(path, scenario.read(path)) for path in files]:
            if not as_json:
                print(printable(str(path)))
            for played in scenario.play(steps, path, db, spec=rules):
                if as_json:
                    print(json.dumps(played.result))
                else:
                    _transcribe(rules, played)
                held &= _holds(path, played)
    except (scenario.Unplayable, SpecError, Refused) as error:
        complain(str(error))
        raise typer.Exit(2) from None
    raise typer.Exit(0 if held else 1)


@app.command()
def demo() -> None:
    """Take recorded traffic through a real store, and show what was decided and by which rule."""
    from botpost.conformance import scenario

    path, held = Path(scenario.__file__).with_name("demo.jsonl"), True
    for played in scenario.play(scenario.read(path), path):
        held &= _holds(path, played)
        *heading, note = (played.step.note or "").split("\n")
        if heading:
            typer.secho(f"\n{heading[0].removeprefix('# ')}", bold=True)
        if note:
            typer.echo(f"  {note}")
            typer.secho(
                f"    {_summary(played)}", fg="yellow" if "code" in played.result else "green"
            )
            for rule in _decisive(played):
                typer.secho(f"      {_cited(default_spec(), rule)}", dim=True)
    typer.echo("\nEach rule is a line in spec/, and cites its clauses in spec/clauses.toml.")
    raise typer.Exit(0 if held else 1)
