"""The parts of the packages that can be checked without building them."""

import shutil
import sys
import tomllib
from pathlib import Path

import msgspec._core
import pytest

from deploy.packages import build, bundle, elf
from tests.deploy.files import DEPLOY, ROOT
from tests.support.process import Process, run


def test_every_extra_and_every_unit_is_in_a_package():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {*bundle.BASE_EXTRAS, *bundle.ADD_ONS} == extras.keys()
    assert build.DESCRIPTIONS.keys() == {"clustertap", *(f"clustertap-{extra}" for extra in bundle.ADD_ONS)}
    units = {unit.name: unit.read_text() for unit in DEPLOY.glob("systemd/*.service")}
    assert set(build.UNITS.values()) == units.keys()
    assert all(f"ExecStart={bundle.PREFIX}/bin/clustertap " in text for text in units.values())


def test_the_build_needs_no_python_package_and_names_the_tools_that_are_missing(tmp_path):
    command = [sys.executable, "-S", "-m", "deploy.packages.build"]
    with Process(command, tmp_path / "log", env={"PATH": tmp_path}, cwd=ROOT) as process:
        assert process.wait() == 1
    assert process.log.startswith("cannot find micromamba, uv, nfpm, readelf, strip on PATH")


def test_a_release_that_no_packager_could_order_is_refused(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["build", "--release", "-1"])
    with pytest.raises(SystemExit):
        build.main()
    assert "--release must be 1 or more, not -1" in capsys.readouterr().err


def test_the_launcher_finds_its_python_through_a_link_and_passes_arguments_whole(tmp_path):
    tree = tmp_path / "bin/a b"
    for folder in ("bin", "python/bin"):
        (tree / folder).mkdir(parents=True)
    (tmp_path / "link").symlink_to(shutil.copy(DEPLOY / "packages/clustertap", tree / "bin"))
    (tree / "python/bin/clustertap").write_text('#!/bin/sh\nprintf "%s|" "$SSL_CERT_FILE" "$@"')
    (tree / "python/bin/clustertap").chmod(0o755)
    assert run([tmp_path / "link", "x *", ""], env={"SSL_CERT_FILE": "own"}) == "own|-I|-B|-m|pipeline|x *||"


@pytest.mark.requires("readelf", "bash")
def test_a_file_that_needs_more_of_the_host_is_refused():
    with pytest.raises(elf.BuildError, match=r"bash needs libtinfo.*, which is not bundled"):
        elf.check_portable([Path(shutil.which("bash"))])
    wheel = [Path(msgspec._core.__file__)]
    elf.check_portable(wheel)
    with pytest.raises(elf.BuildError, match=r"needs glibc 2\.\d\d, and the packages promise 2\.9"):
        elf.check_portable(wheel, oldest_glibc="2.9")
