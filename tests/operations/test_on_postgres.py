"""The operator's queries give on PostgreSQL what they give on SQLite."""

from contextlib import closing

import pytest
from tests.operations.every_state import populate
from tests.postgres.conftest import server, url  # noqa: F401

import botpost
from botpost.conformance.invariants import check_store
from botpost.conformance.stage import Stage

pytestmark = pytest.mark.postgres


def seen(post):
    """Ids are left out, since a sequence may skip some."""
    status = post.status()
    names = [place.conversation for place in post.conversations()]
    lines = {name: post.log(name).lines for name in names}
    stories = [post.explain(line.id)[0] for page in lines.values() for line in page]
    stories += [post.explain(id)[0] for id in ("unresolved", "rejected", "echo-unmatched")]
    return (
        [(h.account, h.connection, h.health, h.waiting, h.pending) for h in status.accounts],
        [(e.kind, e.conversation, [r.command[0] for r in e.remedies]) for e in status.dead_ends],
        {name: [(line.state, line.text) for line in page] for name, page in lines.items()},
        [(s.state, [(entry.rule, entry.text) for entry in s.entries]) for s in stories],
        [entry.rule for entry in (*post.audit(), *post.rejections())],
    )


def test_inspection_restore_and_purge_agree_with_sqlite(url, stage, tmp_path):  # noqa: F811
    with closing(Stage(url)) as remote:
        posts = []
        for each in (stage, remote):
            populate(each)
            each.clock.advance(1)
            posts.append(each.post)
        for change in (
            lambda post: None,
            lambda post: post.dismiss(post.find("unresolved")),
            lambda post: post.purge(channel="team").messages,
            lambda post: post.purge(account="acme", conversation="conflict", sender="u1").messages,
            lambda post: post.assume_restored(),
            lambda post: post.purge(older_than=0).sends,
        ):
            assert change(posts[0]) == change(posts[1])
            assert seen(posts[0]) == seen(posts[1])
        assert check_store(remote.post) == []
        with pytest.raises(botpost.Refused, match="sqlite-only: Use pg_dump"):
            remote.post.backup(tmp_path / "backup.db")
