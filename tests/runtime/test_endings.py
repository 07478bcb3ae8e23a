"""How a handler's end reaches the store and the operator, under `serve`."""

import asyncio
from contextlib import suppress

import pytest
from tests.providers.loopback import eventually
from tests.runtime.support import Polled, echo, edit, either_kind, message, rules, texts

import botpost
from botpost.provider import ProviderError


def ends(post):
    return post.status().dead_ends


def raises(error):
    def sequel(turn):
        raise error

    return sequel


@either_kind
@pytest.mark.parametrize(
    ("sequel", "cause"),
    [
        (raises(OSError("secret")), "OSError"),
        (raises(botpost.Refused("busy", "Try again.")), "Refused(busy)"),
        (lambda turn: turn.reply("two"), "Refused(reply-exists)"),
        (lambda turn: turn.post("acme", "C9", "news"), "Refused(grant-revoked)"),
        (lambda turn: turn.finish() or 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_failure_after_the_answer_is_shown_and_not_run_again(
    post, acme, provider, kind, sequel, cause
):
    fired, errors = rules(post), []
    id = acme.ingest(message()).id
    handler = kind(lambda turn: turn.reply("one") and sequel(turn))
    with post.serving(handler, on_error=lambda turn, error: errors.append(error)):
        (end,) = eventually(lambda: provider.sent and errors and ends(post))
    assert (end.kind, end.id, end.reason.endswith(f"({cause})")) == ("handler-failed", id, True)
    assert (fired.count("turn.start.starts"), texts(provider)) == (1, ["one"])
    assert post.explain(id)[0].dead_ends == (end,)
    post.clear(end.notice)
    assert ends(post) == ()


def test_an_edit_of_a_source_that_is_not_answered_yet_is_no_failure(post, acme, provider):
    def answer(turn):
        for source in turn.messages:
            if source.text == "two":
                acme.ingest(edit("two, edited", "m2"))
            turn.reply(source.text, to=source)

    acme.ingest_many([message("m1", "one"), message("m2", "two")])
    with post.serving(answer):
        eventually(lambda: provider.sent[1:])
    assert (texts(provider), ends(post)) == (["one", "two, edited"], ())


def test_a_handler_waits_out_an_outage_by_deferring(post, acme, provider, caplog):
    tries = []

    async def answer(turn):
        tries.append(turn.tries)
        if len(tries) > 12:
            await turn.reply(turn.text)
            return
        await turn.defer(0.01 if tries[1:] else 0.6)
        if not tries[1:]:  # it goes on for a while, and is not taken for lost
            await asyncio.sleep(0.5)
            tries.append("went on")

    acme.ingest(message())
    with post.serving(answer):
        eventually(lambda: provider.sent)
    assert (tries, ends(post), caplog.records) == ([1, "went on", *[1] * 11], (), [])


def test_a_listen_that_failed_for_good_shows_with_its_remedy_until_it_works(post, path):
    provider = Polled()
    post.connect(provider, bot="ada", conversations="*")
    provider.incoming.put(ProviderError("wrong-domain", permanent=True, advice="Set the domain."))
    with suppress(botpost.Refused), post.serving(echo) as serving:
        serving.wait()
    (end,) = ends(post)
    assert (post.health()[0].connection, "Set the domain." in end.reason) == ("cut-off", True)

    botpost.open(path, policy=botpost.Policy(consumer_lease_seconds=1)).close()
    with post.serving(echo):
        eventually(lambda: not ends(post))


def test_disconnecting_stops_the_listening_and_frees_the_lease(post):
    provider = Polled()
    account = post.connect(provider, bot="ada", conversations="*")
    with post.serving(echo):
        eventually(lambda: provider.listening)
        post.disconnect("acme")
        eventually(lambda: not provider.listening and post.health()[0].connection == "no-consumer")
        account.consume()
