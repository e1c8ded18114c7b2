"""What pyproject.toml cannot say: the library never touches Python's C API, so one wheel serves every Python."""

from pathlib import Path

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools_rust import RustExtension, build_rust


class PlainLibraryName(build_rust):
    def get_dylib_ext_path(self, ext: RustExtension, target_fname: str) -> str:
        return str(Path(super().get_dylib_ext_path(ext, target_fname)).with_name("libjax_lanes.so"))


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(cmdclass={"build_rust": PlainLibraryName, "bdist_wheel": AnyPythonWheel})
