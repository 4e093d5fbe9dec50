"""Builds the C++ extensions with ninja. Everything else is in pyproject.toml."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import ninja
import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

COMPILE_FLAGS = ["-std=c++17", "-O3", "-fPIC", "-fvisibility=hidden", "-pthread", "-Wall"]
# What lets the kernels' loops vectorise. None of these reorders arithmetic or needs a library.
COMPILE_FLAGS += ["-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math"]
LINK_FLAGS = ["-shared", "-pthread"]
if sys.platform == "darwin":
    LINK_FLAGS += ["-undefined", "dynamic_lookup"]


class NinjaBuild(build_ext):
    """Compiles each source in parallel. Honours CXX, CXXFLAGS and LDFLAGS."""

    def build_extension(self, ext: Extension) -> None:
        folder = Path(self.build_temp, ext.name)
        folder.mkdir(parents=True, exist_ok=True)
        includes = [f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
        compiler = os.environ.get("CXX", "c++")
        compile_flags = f"{shlex.join(COMPILE_FLAGS + includes)} {os.environ.get('CXXFLAGS', '')}"
        link_flags = f"{shlex.join(LINK_FLAGS)} {os.environ.get('LDFLAGS', '')}"
        with (folder / "build.ninja").open("w") as file:
            plan = ninja.Writer(file, width=10_000)
            plan.rule(
                "compile",
                ninja.escape(f"{compiler} {compile_flags}") + " -MMD -MF $out.d -c $in -o $out",
                depfile="$out.d",
                deps="gcc",
            )
            plan.rule("link", ninja.escape(f"{compiler} {link_flags}") + " $in -o $out")
            objects = [f"{Path(source).stem}.o" for source in ext.sources]
            for source, target in zip(ext.sources, objects, strict=True):
                plan.build(target, "compile", ninja.escape(str(Path(source).resolve())))
            plan.build("extension.so", "link", objects)
        subprocess.run([Path(ninja.BIN_DIR) / "ninja", "-C", folder], check=True)
        destination = Path(self.get_ext_fullpath(ext.name))
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / "extension.so", destination)


setup(
    ext_modules=[
        Extension(name, sorted(map(str, Path("csrc", folder).glob("*.cpp"))))
        for name, folder in {
            "tcd_fast._native": "preprocess",
            "tcd_kernels._cpu": "kernels",
        }.items()
    ],
    cmdclass={"build_ext": NinjaBuild},
)
