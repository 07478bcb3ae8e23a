"""`botpost spec`: check the spec, and write what is generated from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from botpost.cli.terminal import complain, printable
from botpost.statemachines.compiler import Spec, spec_folder
from botpost.statemachines.loader import SpecError

if TYPE_CHECKING:
    from botpost.conformance.check import Finding, Progress
    from botpost.conformance.explore.worlds import World

app = typer.Typer(name="spec", help="Check, review and export the spec.", no_args_is_help=True)

Folder = Annotated[
    Path | None,
    typer.Option(
        "--spec", exists=True, file_okay=False, help="An edited copy of the spec's folder."
    ),
]
Out = Annotated[Path, typer.Option(file_okay=False, help="The folder to write in.")]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (SpecError, OSError, UnicodeDecodeError) as error:
        complain(str(error))
        raise typer.Exit(2) from None


def _whole_spec(folder: Path | None) -> Spec:
    from botpost.conformance.check import load_whole

    return load_whole(folder or spec_folder())


@contextmanager
def _progress_bar(shown: bool) -> Iterator["Progress | None"]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    console = Console()
    if not shown or not console.is_terminal:
        yield None
        return
    columns = "{task.description}", BarColumn(), "{task.fields[counts]}", TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("", counts="")

        def advance(world: "World", depth: int, states: int) -> None:
            counts = f"depth {depth}, {states:,} states"
            bar.update(task, description=world.name, total=world.depth, completed=depth)
            bar.update(task, counts=counts)

        yield advance


def _show(finding: "Finding") -> None:
    verdict = "FAIL" if finding.problems else "ok"
    print(f"{verdict:4}  {finding.topic:14}  {finding.summary}", flush=True)
    for problem in finding.problems:
        print(f"      {printable(problem)}")


@app.command()
def check(
    folder: Folder = None,
    deep: Annotated[bool, typer.Option("--deep", help="Explore over a million states.")] = False,
    seed: Annotated[int, typer.Option(help="Chooses the traces to replay on the store.")] = 0,
    save: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Also write a counterexample here.")
    ] = None,
) -> None:
    """Check totality, citations and diagrams, and explore the machines. Exits 1 on a problem."""
    from botpost.conformance import check
    from botpost.conformance.vectors.files import as_text

    failed = []
    with _explained():
        with _progress_bar(deep) as progress:
            for found in check.check(
                folder or spec_folder(), deep=deep, seed=seed, progress=progress
            ):
                _show(found)
                failed += [found] if found.problems else []
        if scenarios := [finding.scenario for finding in failed if finding.scenario]:
            shortest = min(scenarios, key=len)
            text = as_text(shortest)
            print(f"\nThe shortest counterexample within these moves:\n\n{text}", end="")
            if save:
                save.write_text(text, encoding="utf-8", newline="\n")
    raise typer.Exit(1 if failed else 0)


@app.command()
def vectors(out: Out, folder: Folder = None) -> None:
    """Write a shortest scenario for each rule. Exits 1 if some rule has none."""
    from botpost.conformance import vectors

    with _explained():
        out.mkdir(parents=True, exist_ok=True)
        spec = _whole_spec(folder)
        derived = vectors.derive(spec)
        written = vectors.export(spec, derived.vectors.values(), out)
    print(f"Wrote {len(written)} scenarios in {printable(str(out))}.")
    for rule in derived.unreached:
        complain(f"no search reaches {rule}")
    raise typer.Exit(1 if derived.unreached else 0)


@app.command()
def diagrams(folder: Folder = None) -> None:
    """Write each table's page, with its diagram, in the spec's diagrams/ folder."""
    from botpost.conformance import review

    with _explained():
        _whole_spec(folder)
        written = review.write_diagrams(folder or spec_folder())
    print(f"Wrote {len(written)} pages in {printable(str(written[0].parent))}.")


@app.command()
def report(
    out: Out,
    adrs: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Your copy of the source documents."),
    ] = None,
    folder: Folder = None,
) -> None:
    """Write one HTML page that links clauses, rules, invariants and example scenarios."""
    from botpost.conformance import review

    with _explained():
        out.mkdir(parents=True, exist_ok=True)
        _whole_spec(folder)
        page = review.write_report(out, adrs, folder or spec_folder())
    print(f"Wrote {printable(str(page))}.")
