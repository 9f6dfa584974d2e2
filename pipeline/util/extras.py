"""How to add an optional extra to the environment that is running."""

import sys


def install_command(extra: str) -> str:
    """Return a shell command that installs the packages of one of clustertap's extras.

    It names those packages and not clustertap itself, so it works from any folder, with or without the checkout.
    """
    import shlex
    from importlib.metadata import requires
    from importlib.util import find_spec

    if sys.executable.endswith("/python/bin/clustertap"):  # the Python that the packages bring
        return f"dpkg -i clustertap-{extra}_*.deb  # or install the .rpm or the tarball of that name"
    requirements = [line.replace('"', "'").partition(";") for line in requires("clustertap") or ()]
    packages = [package.strip() for package, _, marker in requirements if f"extra == '{extra}'" in marker]
    python = sys.executable
    installer = [python, "-m", "pip", "install"] if find_spec("pip") else ["uv", "pip", "install", "--python", python]
    return shlex.join([*installer, *packages])
