"""The entry point of a submitted job: `python -m amsf_job train ...`.

It imports `amsf_ray` only after checking that this machine meets the requirements.
"""

import json
import os
import platform
import sys
from importlib import metadata
from pathlib import Path

REQUIREMENTS_FILE = "requirements.json"  # written by distributed/jobs/package.py


def find_unmet_requirements(requirements: dict) -> "list[str]":
    """Return an error message for each missing path in `requirements`, and one for its versions."""
    from packaging.requirements import Requirement  # a dependency of Ray
    from packaging.specifiers import SpecifierSet

    mismatches = []
    if platform.python_version() not in SpecifierSet(requirements["python"]):
        mismatches.append(f"Python {requirements['python']} (found {platform.python_version()})")
    for library in map(Requirement, requirements["libraries"]):
        if library.marker and not library.marker.evaluate({"extra": ""}):
            continue
        version = _get_installed_version(library.name)
        if not (version and library.specifier.contains(version, prereleases=True)):
            mismatches.append(f"{library.name}{library.specifier} (found {version or 'none'})")
    errors = [
        f"{path}: This path does not exist on the cluster, and `amsf submit` uploads no data. "
        "Mount it at this path on every node, or `amsf prepare` the study into a shared directory "
        "or s3://."
        for path in requirements["paths"]
        if not Path(path).exists()
    ]
    if mismatches:
        errors.append(
            f"The cluster's Python, {sys.executable}, lacks {', '.join(mismatches)}. A job "
            "installs nothing: install amsf on every node, or start the nodes from its image."
        )
    return errors


def describe_version_differences(client_versions: "dict[str, str]") -> "list[str]":
    """Return a note for each library whose version here differs from `client_versions`."""
    return [
        f"Note: the cluster has {name} {_get_installed_version(name)}, and the submitting machine "
        f"has {version}. Results may differ slightly between the two."
        for name, version in client_versions.items()
        if _get_installed_version(name) != version
    ]


def main() -> None:
    """Check the uploaded requirements, then run the `amsf` command in `sys.argv`."""
    os.chdir(Path(__file__).parent)  # the study file's path is relative to this directory
    del sys.path[0]  # the node's working directory, which may contain another `amsf_ray`
    requirements = json.loads(Path(REQUIREMENTS_FILE).read_bytes())
    errors = find_unmet_requirements(requirements)
    for message in errors or describe_version_differences(requirements["versions"]):
        print(message)
    if errors:
        sys.exit(2)
    from amsf_ray.cli import app

    app.main()


def _get_installed_version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return ""


if __name__ == "__main__":
    main()
