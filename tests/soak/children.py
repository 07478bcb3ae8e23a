"""Runs a function in a child process, where a limit or a lesser user harms no other test."""

import multiprocessing
import os
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import botpost

NOBODY = 65_534


def context():
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["botpost", "botpost.store.migrate", "alembic.command", "pytest"])
    return forks


def in_child(function, *arguments):
    with ProcessPoolExecutor(1, context()) as child:
        return child.submit(function, *arguments).result()


def set_limit(kind, size):
    """None lifts it."""
    hard = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (hard if size is None else size, hard))


def cap_memory(megabytes):
    """Allow that much more address space than is in use now."""
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    set_limit(resource.RLIMIT_AS, pages * resource.getpagesize() + megabytes * 2**20)


def become_unprivileged():
    if os.geteuid() == 0:
        os.setgid(NOBODY)
        os.setuid(NOBODY)


def account(post):
    post.add_bot("ada")
    acme = post.add_account("acme", bot="ada", self_id="U_ADA")
    post.grant("acme", conversations="*")
    return acme


def message(id, **fields):
    defaults = {"conversation": "c1", "sender": "u1", "text": "hi", "direct": True}
    return botpost.Message(id=id, **defaults | fields)
