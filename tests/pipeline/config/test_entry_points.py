import importlib.metadata
import pkgutil

import pytest

from pipeline.config import entry_points


@pytest.fixture(autouse=True)
def uncached(monkeypatch):
    for name in ("in_group", "_files"):
        monkeypatch.setattr(entry_points, name, getattr(entry_points, name).__wrapped__)


def test_it_finds_what_the_standard_library_finds_in_this_environment():
    installed = importlib.metadata.entry_points()
    assert "clustertap.sources" in installed.groups
    for group in installed.groups:
        assert entry_points.in_group(group).keys() == installed.select(group=group).names


def test_it_loads_what_the_standard_library_loads_from_each_kind_of_package(tmp_path, monkeypatch):
    packages = {
        "late/My.Plugin-1.dist-info": ("My.Plugin", "[g]\nhidden = os:name\nplain = os:name"),
        "late/other-1.dist-info": ("other", "[g]\nspaced = os:name\n[h]\nelsewhere = os:name"),
        "old-1-py3.11.egg/EGG-INFO": ("old", "[g]\negg = os"),
        "early/my_plugin-2.dist-info": ("my-plugin", "# a = b\n[g]\n# c = d\n\nplain=os:getpid\r\n"),
        "early/develop.egg-info": ("develop", "[g]\n  spaced = os.path : join.__name__ [one, two]"),
        "early/bare-1.dist-info": ("bare", None),
    }
    for path, (name, text) in packages.items():
        (folder := tmp_path / path).mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {name}\n")
        if text:
            (folder / "entry_points.txt").write_text(text)
        monkeypatch.syspath_prepend(folder.parent)
    monkeypatch.syspath_prepend(tmp_path / "missing")

    expected = importlib.metadata.entry_points(group="g")
    found = {name: pkgutil.resolve_name(reference) for name, reference in entry_points.in_group("g").items()}
    assert found == {name: expected[name].load() for name in expected.names}
    assert found.keys() == {"plain", "spaced", "egg"}
