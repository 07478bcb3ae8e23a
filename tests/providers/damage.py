"""Hypothesis strategies for decoders: any JSON value, and good payloads with one put inside."""

import copy

from hypothesis import settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)

ODD = [None, True, 0, -1, 1.5, float("nan"), 10**400, "", "\0\ud800", "9" * 400, [], [[]], {}, [{}]]
any_json = st.recursive(
    st.sampled_from(ODD) | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def replaced(value, path, other):
    if not path:
        return other
    value = copy.copy(value)
    value[path[0]] = replaced(value[path[0]], path[1:], other)
    return value


def every_damage(payload):
    """The payload with each odd value in each place, one at a time."""
    return (replaced(payload, path, odd) for path in places(payload) for odd in ODD)


@st.composite
def damaged(draw, payloads):
    payload = draw(st.sampled_from(payloads))
    for _ in range(draw(st.integers(1, 3))):
        payload = replaced(payload, draw(st.sampled_from(list(places(payload)))), draw(any_json))
    return payload
