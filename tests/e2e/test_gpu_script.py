"""scripts/test-gpu must not pass unless tests ran. Here it runs stand-ins for the test programs."""

import os
import shutil
import subprocess

import pytest

from examples.local_server import ROOT

PROGRAMS = "bevserve kernels_test kernels_test_75 kernels_test_80 server_test client_test fuzz_test"
# As GoogleTest does, it exits with 0 whether or not its filter selects a test.
STAND_IN = """#!/usr/bin/env bash
echo "Running main() from gtest_main.cc"
if [[ $1 != --gtest_list_tests ]]; then
  echo "${RESULT:-PASSED}"
elif [[ $2 != "--gtest_filter=${RENAMED:-nothing}"* ]]; then
  printf 'Suite.\\n  Case\\n'
fi
"""


@pytest.fixture
def run_script(tmp_path):
    """Runs it in a folder that is laid out as the archive is."""
    for folder in ("bin", "scripts"):
        (tmp_path / folder).mkdir()
    script = shutil.copy(ROOT / "scripts/test-gpu", tmp_path / "scripts")
    (tmp_path / "scripts/build-torch-runtime").touch()
    for name in (*PROGRAMS.split(), "compute-sanitizer"):
        (tmp_path / "bin" / name).write_text(STAND_IN)
        (tmp_path / "bin" / name).chmod(0o755)

    def run(*parts, **variables):
        env = os.environ | variables | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
        done = subprocess.run(
            ["bash", script, *parts], env=env, capture_output=True, text=True, check=False
        )
        return done.returncode, done.stdout + done.stderr

    return run


def test_it_runs_only_the_parts_that_are_named(run_script):
    status, output = run_script("unit")
    assert (status, "fuzz_test" in output, "racecheck" in output) == (0, True, False)
    status, output = run_script("sanitizers")
    assert (status, "fuzz_test" in output, "racecheck" in output) == (0, False, True)


@pytest.mark.parametrize(
    ("part", "variables", "text"),
    [
        ("unit", {"RENAMED": "CudaStripTest"}, "selects no test of kernels_test_80"),
        ("sanitizers", {"RENAMED": "SteadyState"}, "selects no test of server_test"),
        ("unit", {"RESULT": "[  SKIPPED ] 1 test."}, "tests were skipped"),
        ("units", {}, "there is no part 'units'"),
    ],
    ids=["a whole filter", "one pattern of several", "a skip", "a misspelt part"],
)
def test_it_fails_when_tests_did_not_run(run_script, part, variables, text):
    status, output = run_script(part, **variables)
    assert status != 0
    assert text in output
