from botpost.policy import Policy
from botpost.statemachines.content import clip


def test_clipped_text_is_short_and_storable():
    assert clip(Policy(max_id_characters=3), "a\0bc") == "a\ufffdb"
