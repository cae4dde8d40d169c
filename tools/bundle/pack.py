"""Packs an existing build, with its tests and benchmarks, for an x86-64 machine without LLVM or a network."""

import json
import re
import shutil
import subprocess
import tempfile
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ("docs", "examples", "include", "tests", "tools/bench")
# Ubuntu 24.04 always has these, in versions at least as new as Debian 12's.
STOCK_LIBRARIES = re.compile(r"lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+|z|zstd)\.so")
# A test program above this size holds its own copy of LLVM.
LARGEST_TEST_BYTES = 20 << 20


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def copy_tree(source: Path, destination: Path) -> None:
    shutil.copytree(source, destination, ignore=shutil.ignore_patterns("__pycache__"))


def copy_binaries(build: Path, packed: Path) -> None:
    """Copies the programs and libraries, stripped, with the system's libraries that they load."""
    tests = [test for test in build.glob("bin/*_test") if test.stat().st_size <= LARGEST_TEST_BYTES]
    programs = [
        build / "bin/planish",
        *build.glob("bin/planish-call-cost"),
        *build.glob("bin/planish-fma-peak"),
        *build.glob("bin/planish-tiny-calls"),
        *build.glob("bin/planish-example-*"),
        *tests,
    ]
    libraries = {library.name: library for library in build.glob("lib/*.so*") if not library.is_symlink()}
    for name, path in re.findall(r"(\S+) => (/.+) \(", output_of("ldd", *programs, *libraries.values())):
        if not STOCK_LIBRARIES.match(name):
            libraries.setdefault(name, Path(path))
    for folder, binaries in {
        "bin": {program.name: program for program in programs},
        "lib": libraries,
        "lib/mock_cuda": {mock.name: mock for mock in build.glob("lib/mock_cuda/*")},
    }.items():
        (packed / folder).mkdir()
        for name, binary in binaries.items():
            output_of("llvm-strip-22", "--strip-unneeded", binary, "-o", packed / folder / name)


def copy_loaders(folder: Path) -> None:
    """Containers often have NVIDIA's driver, but neither the loaders nor the files that name it to them."""
    folder.mkdir()
    for name in ("libvulkan.so.1", "libOpenCL.so.1"):
        shutil.copy(Path("/usr/lib/x86_64-linux-gnu", name), folder)
    (folder / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    driver = {"library_path": "libEGL_nvidia.so.0", "api_version": "1.3.0"}
    (folder / "nvidia.json").write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))


def python_headers(build: Path, version: str) -> Path:
    prefix = build / "bundle" / f"python{version}"
    headers = prefix / "include" / f"python{version}"
    if not headers.exists():
        output_of(
            "micromamba", "create", "-qy", "--no-deps", "-p", prefix, "-c", "conda-forge", f"python={version}"
        )
    return headers


def rebuild_module(build: Path, package: Path, version: str) -> None:
    """Replaces the package's native modules with one library for another Python, under each one's name."""
    suffix = f".cpython-{version.replace('.', '')}-x86_64-linux-gnu.so"
    module, *links = (package / (old.name.partition(".")[0] + suffix) for old in package.glob("*.so"))
    for old in list(package.glob("*.so")):
        old.unlink()
    for link in links:
        link.symlink_to(module.name)
    (interpreter,) = re.findall(r"^Python_EXECUTABLE:\w+=(.+)", (build / "CMakeCache.txt").read_text(), re.M)
    nanobind = Path(
        output_of(interpreter, "-c", "import nanobind; print(nanobind.source_dir())").strip()
    ).parent
    includes = [
        ROOT / "include",
        python_headers(build, version),
        nanobind / "include",
        nanobind / "ext/robin_map/include",
    ]
    flags = ["-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"]
    flags += [f"-I{folder}" for folder in includes]
    objects = []
    for source in [*ROOT.glob("python/**/*.cpp"), nanobind / "src/nb_combined.cpp"]:
        objects.append(build / "bundle" / f"{source.stem}.o")
        output_of("ccache", "clang++-22", *flags, "-c", source, "-o", objects[-1])
    output_of(
        "clang++-22", "-shared", "-s", "-fuse-ld=lld", *objects, f"-L{build}/lib", "-lplanish", "-o", module
    )


def pack(build: Path, output: Path, python: str | None) -> None:
    """The bundle has the repository's layout, so relative paths in tests and binaries still hold."""
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch, "planish")
        for folder in SOURCES:
            copy_tree(ROOT / folder, bundle / folder)
        for file in ("README.md", "pyproject.toml", "tools/bundle/run"):
            shutil.copy(ROOT / file, bundle)
        copy_tree(build / "python/planish", bundle / "build/python/planish")
        # PyTorch finds the backend through this.
        for record in build.glob("python/*.dist-info"):
            copy_tree(record, bundle / "build/python" / record.name)
        copy_binaries(build, bundle / "build")
        copy_loaders(bundle / "build/loaders")
        if python:
            rebuild_module(build, bundle / "build/python/planish", python)
        output.parent.mkdir(parents=True, exist_ok=True)
        output_of("tar", "-C", scratch, "-I", "xz -0 -T0", "-cf", output, bundle.name)
    print(f"{output}: {output.stat().st_size / 2**20:.1f} MiB")


if __name__ == "__main__":
    parser = ArgumentParser(
        "tools/dev bundle", description=__doc__, formatter_class=ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "--build-dir", type=Path, default=ROOT / "build", help="a finished build of this checkout"
    )
    parser.add_argument("--output", type=Path, default=ROOT / "bundle/planish.tar.xz", help="the archive")
    parser.add_argument(
        "--python", metavar="3.N", help="the other machine's, if it differs; needs micromamba"
    )
    options = parser.parse_args()
    if not (options.build_dir / "bin/planish").exists():
        parser.error(f"{options.build_dir} holds no finished build: run `tools/dev build` first")
    pack(options.build_dir.resolve(), options.output.resolve(), options.python)
