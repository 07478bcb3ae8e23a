import subprocess
import sys

WITHOUT_EXTRAS = """
import sys
sys.modules.update(httpx=None, websockets=None)
import botpost.providers.matrix.decode, botpost.providers.slack.decode
for name in ("Slack", "Matrix"):
    try:
        exec(f"from botpost.providers.{name.lower()} import {name}")
    except ImportError as error:
        print(error)
"""


def test_decoders_need_no_extra_and_adapters_say_how_to_install_theirs():
    run = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True)
    assert run.stderr == ""
    slack, matrix = run.stdout.splitlines()
    assert 'pip install "botpost[slack]"' in slack
    assert 'pip install "botpost[matrix]"' in matrix
    assert "not on PyPI" in matrix
