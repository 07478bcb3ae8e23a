from concurrent.futures import ThreadPoolExecutor

import pytest

import botpost
from botpost.provider import NotSent


def test_overlapping_sends_of_one_turn_are_all_said(post):
    post.add_channel("room", humans=["owner"], bots=["ada"])
    post.human("owner").send("room", "go", mentions=["ada"])
    turn, texts = post.claim(), [f"part {n}" for n in range(16)]
    with ThreadPoolExecutor(8) as threads:
        outcomes = set(threads.map(lambda text: turn.send("room", text).outcome, texts))
    assert outcomes == {"accepted"}
    assert {message.text for message in turn.read("room").messages} == {"go", *texts}


@pytest.mark.parametrize("retry_after", ["30", float("nan"), float("inf")])
def test_a_retry_after_that_is_no_number_gives_the_usual_backoff(
    post, acme, provider, clock, retry_after
):
    acme.ingest(botpost.Message(conversation="c1", id="m1", sender="u1", text="hi", direct=True))
    post.claim().reply("hello")
    provider.answers.append(NotSent("slow down", retry_after))
    assert post.dispatch().state == "pending"
    clock.advance(1)
    assert post.dispatch().state == "accepted"
