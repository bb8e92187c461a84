"""constraints.txt pins all that `make setup` installs, within the ranges of pyproject.toml."""

import re
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
LINES = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if line[0] != "#"]
PINS = dict(line.partition("==")[::2] for line in LINES)


def needed_by(requirement):
    """What an installed package requires, with the extras that `requirement` asks for."""
    for text in metadata.requires(requirement.name) or []:
        needed = Requirement(text)
        extras = requirement.extras or {""}
        if not needed.marker or any(needed.marker.evaluate({"extra": each}) for each in extras):
            yield needed


def all_requirements():
    """Without torch's own, which depend on its build."""
    waiting = [Requirement(text) for text in PROJECT["dependencies"] + EXTRAS["dev"]]
    found = set()
    while waiting:
        requirement = waiting.pop()
        if requirement not in found and requirement.name != "torch":
            found.add(requirement)
            waiting += needed_by(requirement)
    return found


def test_each_line_is_a_plain_pin_that_leaves_torchs_build_open():
    assert [line for line in LINES if not re.fullmatch(r"[a-z0-9-]+==[\w.]+", line)] == []
    assert [name for name in PINS if re.match("torch$|triton$|nvidia-|cuda-", name)] == []
    assert "://" not in (ROOT / "constraints.txt").read_text()
    assert "pip" in PINS


def test_everything_that_is_installed_has_a_pin_within_its_range():
    unmet = []
    for requirement in all_requirements():
        pin = PINS.get(canonicalize_name(requirement.name))
        if pin is None or not requirement.specifier.contains(pin, prereleases=True):
            unmet.append(str(requirement))
    assert unmet == [], "run `make constraints`"


def test_the_tested_set_holds_every_extra():
    assert {text for texts in EXTRAS.values() for text in texts} == set(EXTRAS["dev"])


@pytest.mark.parametrize("python", ["3.11.0", "3.11.2", "3.12.0", "3.13.0"])
def test_the_pins_install_on_each_supported_python(python):
    """Debian 12 has 3.11.2, which some releases leave out. Only installed pins can be read."""
    assert python in SpecifierSet(PROJECT["requires-python"])
    installed = {canonicalize_name(each.name): each for each in metadata.distributions()}
    pinned = [each for name, each in installed.items() if PINS.get(name) == each.version]
    ranges = {each.name: each.metadata.get("Requires-Python", "") for each in pinned}
    assert ranges
    assert [name for name, text in ranges.items() if python not in SpecifierSet(text)] == []


def test_the_ranges_leave_out_what_is_known_to_break():
    assert "3.14.0" not in SpecifierSet(PROJECT["requires-python"])
    ranges = {each.name: each.specifier for each in map(Requirement, PROJECT["dependencies"])}
    major, minor, _ = PINS["ray"].split(".")
    assert f"{major}.{int(minor) + 1}.0" not in ranges["ray"]  # we patch its private functions
