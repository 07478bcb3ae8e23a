"""Specs with one rule changed, in memory or as a folder."""

import shutil

from botpost.statemachines.compiler import Spec, default_spec, spec_folder


def edited(rule, spec=None, /, **changes):
    machine, event, name = rule.split(".")
    tables = (default_spec() if spec is None else spec).tables
    table = tables[machine]
    rules = table.on[event] | {name: table.on[event][name].model_copy(update=changes)}
    return Spec({**tables, machine: table.model_copy(update={"on": table.on | {event: rules}})})


def edited_folder(tmp_path, table, old, new):
    folder = shutil.copytree(spec_folder(), tmp_path / "spec")
    path = folder / f"{table}.toml"
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new, 1), encoding="utf-8")
    return folder
