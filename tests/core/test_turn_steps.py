from concurrent.futures import ThreadPoolExecutor


def test_overlapping_sends_of_one_turn_are_all_said(post):
    post.add_channel("room", humans=["owner"], bots=["ada"])
    post.human("owner").send("room", "go", mentions=["ada"])
    turn, texts = post.claim(), [f"part {n}" for n in range(16)]
    with ThreadPoolExecutor(8) as threads:
        outcomes = set(threads.map(lambda text: turn.send("room", text).outcome, texts))
    assert outcomes == {"accepted"}
    assert {message.text for message in turn.read("room").messages} == {"go", *texts}
