"""Run mutmut on the core's pure modules, in a scratch copy. Fails if it kills less than 95%.

The modules that use rows are held by the explorer and the fuzzer instead.
mutmut names a mutant after its file's path, so the copy is laid out as the package is installed.
Keep backslashes out of test ids here: mutmut then gets no verdict, which counts as not killed.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[2]
LEAST_KILLED = 0.95
PURE = "causes", "compiler", "content", "files", "heads", "loader", "rows", "sending", "waking"
SETTINGS = f"""
[tool.mutmut]
source_paths = ["src/botpost"]
only_mutate = {json.dumps([f"src/botpost/statemachines/{name}.py" for name in PURE])}
pytest_add_cli_args_test_selection = ["tests"]
pytest_add_cli_args = ["--import-mode=importlib", "-p", "no:cacheprovider"]
"""


def main():
    with TemporaryDirectory() as folder:
        scratch, no_caches = Path(folder), shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "src", scratch / "src", ignore=no_caches)
        shutil.copytree(ROOT / "tests/statemachines", scratch / "tests", ignore=no_caches)
        (scratch / "pyproject.toml").write_text(SETTINGS)

        def mutmut(*arguments):
            command = [Path(sys.executable).with_name("mutmut"), *arguments]
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stdout[-4_000:] + done.stderr)
            return done.stdout

        mutmut("run")
        for line in mutmut("results").splitlines():
            print(mutmut("show", line.split(":")[0].strip()) if "--show" in sys.argv else line)
        mutmut("export-cicd-stats")
        counts = json.loads((scratch / "mutants/mutmut-cicd-stats.json").read_text())
    killed, total = counts["killed"] + counts["timeout"], counts["total"]
    print(f"Killed {killed} of {total} ({killed / total:.1%}), {counts['timeout']} by a timeout.")
    return killed < LEAST_KILLED * total


if __name__ == "__main__":
    sys.exit(main())
