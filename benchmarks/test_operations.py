"""An operator's reads on the large store. The target is 100 ms each, beyond start-up.

Each round is a new process, as a command is. It imports botpost and opens the store untimed, and
then makes the one call, compiling its statements and validation on the way.
"""

import subprocess
import sys

import pytest
from benchmarks import stores

READS = {
    "explain": f"post.explain({next(stores.stored())['id']!r})[0].entries",
    "status": "post.status().accounts",
    "log": f"post.log({stores.CONVERSATIONS[0]!r}).lines",
}
PROGRAM = """
import sys, botpost
with botpost.open(sys.argv[1], create=False) as post:
    print(flush=True), input()
    print(len({}), flush=True), input()
"""


@pytest.mark.parametrize("command", READS)
def test_first_read(benchmark, large_store, quick, command):
    arguments = [sys.executable, "-c", PROGRAM.format(READS[command]), large_store]

    def start():
        child = subprocess.Popen(
            arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        child.stdout.readline()
        return (child,), {}

    def read(child):
        child.stdin.write(b"\n")
        assert int(child.stdout.readline())

    def end(child):
        child.communicate(b"\n")

    benchmark.pedantic(read, setup=start, teardown=end, rounds=1 if quick else 9)
