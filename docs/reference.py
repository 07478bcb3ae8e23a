"""Writes reference.md from the source: `make docs`. A test fails when the page is stale."""

import ast
import inspect
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import botpost
from botpost.statemachines.compiler import default_spec

PAGE = Path(__file__).with_suffix(".md")

HANDLES: dict[type, type | None] = {
    botpost.Post: botpost.Operator,
    botpost.Operator: None,
    botpost.Account: None,
    botpost.Consumer: botpost.Account,
    botpost.Turn: None,
    botpost.Member: None,
    botpost.Orchestrator: botpost.Member,
    botpost.Assignment: None,
}
"""Each handle, and the one whose calls it also has."""

INPUTS = botpost.Message, botpost.Edit, botpost.Retraction, botpost.Unreadable, botpost.CutOff
INPUTS += botpost.File, botpost.Capabilities
SETTINGS = botpost.Policy, botpost.WakePolicy, botpost.Trigger

OUTSIDE_THE_SPEC = {
    "invalid-input": "An argument has the wrong shape or is past a limit. `details` names it.",
    "not-found": "No such bot, account, Channel, message, send or turn.",
    "ambiguous-id": "A native id names several messages. Give the account and the conversation.",
    "name-taken": "Another kind of actor has that name.",
    "binding-conflict": "The account or the identity is bound or connected otherwise.",
    "not-a-source": "A reply or a side effect named a message that is not one of its turn's.",
    "no-such-tool": "A model called a tool that this Session does not have.",
    "provider-unavailable": "The provider is not connected here, or a call to it failed.",
    "foreign-host": "A provider pointed at a host that is not its own. No credential was sent.",
    "pairing-expired": "Nobody scanned the QR code in time.",
    "not-paired": "The state directory holds no WeChat pairing. Run `botpost pair wechat`.",
    "paired-elsewhere": "WeChat gave no credential: another state directory has the pairing.",
    "missing-extra": "An install extra is missing. The advice has the command.",
    "busy": "Another writer held the lock for `busy_seconds`. Retryable.",
    "store-unavailable": "The disk or the server failed. Retryable.",
    "closed": "The store was closed.",
    "no-store": "There is no store there, and `create` is off.",
    "store-foreign": "The file or database belongs to another program. It was not touched.",
    "store-newer": "A newer botpost wrote the store. It was not touched.",
    "store-corrupt": "The file is damaged. Restore a backup.",
    "store-replaced": "Its files were deleted, moved or replaced while open. Open it again.",
    "store-retired": "`botpost copy` moved it to PostgreSQL. It can only be read.",
    "sqlite-too-old": "This Python's SQLite is older than 3.35.",
    "forked": "It was opened before this process was forked. Open it again.",
    "store-not-empty": "The target of a replay or a copy already holds a store.",
    "sqlite-only": "That command is for a SQLite file.",
    "copy-differs": "The copy did not match its source, and was not kept.",
    "file-exists": "The target path exists. Nothing is overwritten.",
    "no-file-directory": "A PostgreSQL store needs a shared directory for files.",
    "download-failed": "The provider did not deliver the file. Nothing was cached.",
    "transfer-busy": "Another request is still downloading the file.",
    "disk-error": "A file could not be read or written.",
}


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _table(heading: str, rows: list[tuple[str, ...]]) -> Iterator[str]:
    yield f"\n| {heading} |\n" + "|---" * len(rows[0]) + "|"
    yield from (f"| {' | '.join(map(_cell, row))} |" for row in rows)


def _call(name: str, function: object) -> tuple[str, str]:
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    shown = inspect.Signature([p for p in parameters if p.name != "self"])
    return f"`{name}{shown}`", inspect.getdoc(function) or ""


def _calls(handle: type, base: type | None) -> Iterator[str]:
    yield f"\n### {handle.__name__}"
    if base:
        yield f"\nIt also has every call of [{base.__name__}](#{base.__name__.lower()})."
    members = inspect.getmembers(handle, inspect.isfunction)
    own = [(n, f) for n, f in members if not n.startswith("_") and not hasattr(base, n)]
    yield from _table("Call | Notes", [_call(name, function) for name, function in own])


def _fields(model: type) -> Iterator[str]:
    (source,) = ast.parse(inspect.getsource(model)).body
    notes = {
        field.target.id: note.value.value
        for field, note in pairwise(source.body)
        if isinstance(field, ast.AnnAssign) and isinstance(note, ast.Expr)
    }
    yield f"\n### {model.__name__}\n\n{inspect.getdoc(model)}"
    rows = [
        (f"`{name}`", "required" if f.is_required() else f"`{f.default!r}`", notes.get(name, ""))
        for name, f in model.model_fields.items()
    ]
    yield from _table("Field | Default | Notes", rows)


def refusals() -> dict[str, str]:
    tables = sorted(default_spec().tables.items(), key=lambda item: item[0] == "fence")
    in_spec = {code: text for _, table in tables for code, text in table.refusals.items()}
    return dict(sorted((OUTSIDE_THE_SPEC | in_spec).items()))


def codes_in_source() -> set[str]:
    package = Path(botpost.__file__).parent
    folders = package, package / "store", package / "statemachines"
    files = {path for folder in folders for path in folder.rglob("*.py")}
    code = re.compile(r'(?:Refused|_refused|InvalidInput)\(\s*"([a-z-]+)"')
    return {found for path in files for found in code.findall(path.read_text(encoding="utf-8"))}


def _lines() -> Iterator[str]:
    yield "<!-- Generated by `make docs`. Edit the docstrings instead. -->\n\n# Reference"
    yield "\n[Calls](#calls), [events](#events), [settings](#settings) and"
    yield "[refusal codes](#refusal-codes). For the command line, run `botpost --help`."
    yield "\n## Calls\n\n`botpost.aio` has the same calls, awaited."
    functions = [_call(f"botpost.{f.__name__}", f) for f in (botpost.open, botpost.restore_backup)]
    yield from _table("Call | Notes", functions)
    for handle, base in HANDLES.items():
        yield from _calls(handle, base)
    for heading, models in (("Events", INPUTS), ("Settings", SETTINGS)):
        yield f"\n## {heading}"
        for model in models:
            yield from _fields(model)
    yield "\n## Refusal codes"
    yield from _table("Code | Meaning", [(f"`{code}`", text) for code, text in refusals().items()])


def render() -> str:
    return "\n".join(_lines()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
