"""A source's detail view."""

from botpost.results import Detail
from botpost.statemachines import chains
from botpost.store import schema
from botpost.store.queries import messages
from botpost.store.transaction import SqlTx


def detail(tx: SqlTx, message: int) -> Detail:
    row = chains.event(tx, message)
    place = tx.one(schema.conversation, id=row.conversation)
    binding = tx.directory.owners.get(place.account)
    if binding and row.native_id:  # which also finds an edit whose original has not come
        shown = messages.show_native(tx, binding.name, place.name, row.native_id)
    else:
        shown = messages.show(tx, message)
    return Detail(binding.name if binding else None, place.name, shown)
