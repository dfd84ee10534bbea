import json
import subprocess
import sys

import pytest


@pytest.mark.extended
@pytest.mark.timeout(600)
def test_every_benchmark_runs_at_a_small_size(pytestconfig):
    command = [sys.executable, "-m", "benchmarks", "--quick", "--json"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [json.loads(line) for line in done.stdout.splitlines()]
