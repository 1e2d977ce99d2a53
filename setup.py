"""Builds the Python package in client/python: its extension, and the stubs of proto/."""

import re
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_py import build_py

PROTOS = ["proto/hone/v1/types.proto", "proto/hone/v1/tuning.proto"]


class BuildWithStubs(build_py):
    def run(self) -> None:
        super().run()
        folder = "client/python" if self.editable_mode else self.build_lib
        outputs = [f"--{kind}_out={folder}" for kind in ("python", "pyi", "grpc_python")]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iproto"]
        subprocess.run([*protoc, *outputs, *PROTOS], check=True)


setup(
    version=re.findall(r"project\(hone VERSION (\S+)", Path("CMakeLists.txt").read_text())[0],
    cmdclass={"build_py": BuildWithStubs},
    ext_modules=[Extension("hone._call", ["client/python/hone/_call.c"], py_limited_api=True)],
    # build/ is CMake's.
    options={"build": {"build_base": "build-python"}, "bdist_wheel": {"py_limited_api": "cp311"}},
)
