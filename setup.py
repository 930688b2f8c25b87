"""For pip. colcon builds with CMakeLists.txt instead, which adds the node and its messages."""

from setuptools import find_packages, setup

# The top-level directories that `utils.files.get_resource_directory` returns at run time.
RESOURCE_PACKAGES = {f"georeformer_core._shipped.{name}": name for name in ("msg", "training")}

setup(
    packages=[*find_packages(include=["georeformer_core*"]), *RESOURCE_PACKAGES],
    package_dir=RESOURCE_PACKAGES,
    package_data={"": ["*.msg", "*.yaml", "*/*.yaml", "*.safetensors", "py.typed"]},
    include_package_data=False,
)
