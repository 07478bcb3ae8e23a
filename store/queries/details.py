"""A source's detail view."""

from botpost.results import Detail
from botpost.store import schema
from botpost.store.commands import chains
from botpost.store.queries import messages
from botpost.store.transaction import Tx


def detail(tx: Tx, message: int) -> Detail:
    place = tx.one(schema.conversation, id=chains.linked(tx, message).original.conversation)
    binding = tx.directory.owners.get(place.account)
    return Detail(binding.name if binding else None, place.name, messages.show(tx, message))
