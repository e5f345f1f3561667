"""Maps the three source folders into one import package. The metadata is in pyproject.toml.

Only ``beam_dataflow`` is installed: top-level ``transforms`` and ``pipelines`` packages would
collide with those of users' own projects.
"""

from setuptools import find_packages, setup

FOLDERS = {
    "beam_dataflow": "beam_dataflow",
    "beam_dataflow.transforms": "transforms",
    "beam_dataflow.pipelines": "pipelines",
}

packages = {
    name
    for package, folder in FOLDERS.items()
    for name in (package, *(f"{package}.{inner}" for inner in find_packages(folder)))
}

setup(
    packages=sorted(packages),
    package_dir=FOLDERS,
    package_data={"beam_dataflow": ["py.typed", "providers.yaml"]},
)
