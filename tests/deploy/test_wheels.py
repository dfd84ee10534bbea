"""Installing needs no compiler, on systems that the tests cannot run."""

import subprocess
import sys
from pathlib import Path

import pytest

from orca_deploy import bundle, controller, platforms

ROOT = Path(__file__).parents[2]


@pytest.fixture
def resolve(lab):
    lab.online()

    def run(platform, *arguments, requirements=""):
        uv = [
            Path(sys.executable).with_name("uv"),
            "pip",
            "compile",
            "--quiet",
            "--no-header",
            "--no-annotate",
        ]
        wanted = ["--python", sys.executable, "--python-platform", platform, "--python-version", "3.11"]
        done = subprocess.run(
            [*uv, *wanted, *arguments], input=requirements, env=lab.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


def test_the_package_and_the_bundles_have_wheels_for_both_kinds_of_mac(resolve):
    for mac in map(platforms.named, ("macos-x86_64", "macos-aarch64")):
        # pip takes the newest version that is allowed, wheel or no wheel. So the lock's must have one.
        package = (
            ROOT / "pyproject.toml",
            "--extra",
            "postgresql",
            "--constraints",
            ROOT / "requirements.lock",
        )
        assert "pyghostty==0.1.3" in resolve(mac.wheels, "--only-binary", ":all:", *package)
        for names in (bundle.LIBRARIES, controller.libraries()):
            pins = "\n".join(bundle._pins(bundle._closure(names), mac))
            assert resolve(mac.wheels, "--only-binary", ":all:", "-", requirements=pins)


def test_on_windows_it_installs_and_says_to_use_wsl(resolve):
    package = (ROOT / "pyproject.toml", "--constraints", ROOT / "requirements.lock")
    assert resolve("x86_64-pc-windows-msvc", "--only-binary", ":all:", *package)
    start = "import sys; sys.platform = 'win32'; from orca_fleet.standby.front import main; main()"

    done = subprocess.run([sys.executable, "-c", start], capture_output=True, text=True)

    assert done.returncode == 1 and "wsl --install" in done.stderr and "Traceback" not in done.stderr
