import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["host.py", "host_asyncio.py"])
def test_a_host_answers_once(name, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert capsys.readouterr().out == "['accepted', 'duplicate']\n['You said: hello']\n"


def test_the_chat_shows_each_decision():
    command = [sys.executable, EXAMPLES / "chat.py", "--think", "0.3"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    seen = []
    with subprocess.Popen(command, **pipes) as chat:

        def type_until(typed, awaited):
            chat.stdin.write(f"{typed}\n")
            for line in chat.stdout:
                seen.append(line)
                if awaited in line:
                    return
            pytest.fail(f"{awaited!r} never came:\n{''.join(seen)}")

        type_until("/recall", "Send a message first")
        type_until("tea\n/edit coffee", "in-flight -> accepted")
        type_until("/again", "m1 is duplicate")
        type_until("secret\n/recall", "m2 is retracted")
        type_until("/lose\nred \x1b[31m", "in-flight -> unknown")
        chat.stdin.write("/quit\n")
    assert chat.returncode == 0
    assert [line for line in seen if line.startswith("ada>")] == [
        'ada> You said "coffee".\n',
        'ada> You said "red \\x1b[31m".\n',
    ]
