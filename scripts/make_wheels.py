"""Writes the source archive, pirun's wheel with its libraries inside, and the LeRobot plugin's wheel into a folder.

On Linux the wheel is for glibc 2.17 and later, whichever system builds it: the compiler, glibc's headers and the
libraries come from conda-forge. On macOS the libraries are Homebrew's, so the wheel is for that release and later.
"""

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MACHINE = platform.machine()
GLIBC = "2.17"  # the oldest that conda-forge builds its libraries for

# Later builds of libcurl need ICU, which is 35 MB and wants a newer libstdc++ than old systems have.
LIBRARIES = ["libcurl=8.20", "giflib=5", "libjpeg-turbo", "libpng", "libutf8proc", "libwebsockets", "libmsgpack-c"]
LIBRARIES += ["nettle", "zlib", "zstd"]

# OpenSSL and Kerberos read settings and load modules from under their prefix, so only root may be able to create it.
RUN_TIME_PREFIX = "/nonexistent/pirun"


@dataclass(frozen=True)
class Origin:
    """Where a bundled library came from."""

    package: str
    source: str
    licences: list[Path]


def run(*command: str | Path, **variables: str | Path) -> None:
    env = os.environ | {name: str(value) for name, value in variables.items()}
    if subprocess.run(command, env=env, check=False).returncode:
        sys.exit(f"make_wheels.py: {command[0]} failed")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def only_wheel(folder: Path) -> Path:
    (wheel,) = folder.glob("*.whl")
    return wheel


class Linux:
    BUNDLED = "pirun.libs"

    def __init__(self, work: Path) -> None:
        self.compiler, self.libraries = work / "compiler", work / "libraries"

    def prepare(self) -> dict[str, str | Path]:
        """Fetches the compiler and the libraries. Returns the variables with which CMake finds them, and no others."""
        for program in ("micromamba", "dpkg-query"):
            if not shutil.which(program):
                sys.exit(f"{program} is missing: a manylinux wheel is built on Debian or Ubuntu, with micromamba")
        system = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[MACHINE]
        create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        run(*create, "--prefix", self.compiler, f"gcc_impl_{system}=14", f"sysroot_{system}={GLIBC}")
        relocated = ["--relocate-prefix", RUN_TIME_PREFIX]
        run(*create, "--prefix", self.libraries, *relocated, *LIBRARIES, CONDA_OVERRIDE_GLIBC=GLIBC)
        for file in self.libraries.glob("lib/pkgconfig/*.pc"):
            content = file.read_text().replace(RUN_TIME_PREFIX, str(self.libraries))
            file.unlink()  # it may be a hard link into micromamba's cache
            file.write_text(content)
        self._add_cjson()
        return {
            "CC": self.compiler / f"bin/{MACHINE}-conda-linux-gnu-gcc",
            "CFLAGS": f"-isystem {self.libraries}/include",
            "LDFLAGS": f"-Wl,-rpath-link,{self.libraries}/lib",
            "CMAKE_PREFIX_PATH": self.libraries,
            "PKG_CONFIG_LIBDIR": self.libraries / "lib/pkgconfig",
            "PKG_CONFIG_PATH": "",
        }

    def _add_cjson(self) -> None:
        """conda-forge lacks it. The system's is plain C89, and auditwheel checks that it needs no newer glibc."""
        shutil.copytree("/usr/include/cjson", self.libraries / "include/cjson")
        for file in Path(f"/usr/lib/{MACHINE}-linux-gnu").glob("libcjson.so*"):
            shutil.copy(file, self.libraries / "lib", follow_symlinks=False)
        flags = f"Cflags: -I{self.libraries}/include/cjson\nLibs: -L{self.libraries}/lib -lcjson\n"
        (self.libraries / "lib/pkgconfig/libcjson.pc").write_text(f"Name: libcjson\nDescription:\nVersion: 1\n{flags}")

    def bundle(self, wheel: Path, into: Path) -> None:
        tag = f"manylinux_{GLIBC.replace('.', '_')}_{MACHINE}"
        flags = ["--plat", tag, "--only-plat", "--ldpaths", f"{self.libraries}/lib", "--wheel-dir", str(into)]
        run("auditwheel", "repair", *flags, wheel)

    def origin(self, library: str) -> Origin:
        name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library)  # auditwheel adds a hash
        if name.startswith("libcjson."):
            package = output_of("dpkg-query", "--show", "--showformat=cjson ${source:Version}", "libcjson1")
            system = platform.freedesktop_os_release()["PRETTY_NAME"]
            return Origin(package, f"`apt-get source cjson` on {system}", [Path("/usr/share/doc/libcjson1/copyright")])
        for file in self.libraries.glob("conda-meta/*.json"):
            record = json.loads(file.read_text())
            if f"lib/{name}" in record["files"]:
                info = Path(record["extracted_package_dir"], "info")
                source = (
                    f"conda-forge's build {record['build']}; {json.loads((info / 'about.json').read_text())['home']}"
                )
                licences = [path for path in info.glob("licenses/**/*") if path.is_file()]
                return Origin(f"{record['name']} {record['version']}", source, licences)
        sys.exit(f"{library} is from no package that this script fetched")


class MacOS:
    BUNDLED = "pirun/.dylibs"

    def prepare(self) -> dict[str, str | Path]:
        return {"MACOSX_DEPLOYMENT_TARGET": f"{platform.mac_ver()[0].partition('.')[0]}.0"}

    def bundle(self, wheel: Path, into: Path) -> None:
        run("delocate-wheel", "--wheel-dir", into, wheel)

    def origin(self, library: str) -> Origin:
        links = Path(output_of("brew", "--prefix"), "opt")
        for file in links.glob(f"*/lib/{library}"):
            keg = file.parent.parent.resolve()  # Cellar/NAME/VERSION
            licences = [path for path in keg.iterdir() if path.name.upper().startswith(("LICENSE", "COPYING"))]
            return Origin(f"{keg.parent.name} {keg.name}", f"`brew unpack {keg.parent.name}`", licences)
        sys.exit(f"{library} is not from Homebrew")


def add_licences(unpacked: Path, system: Linux | MacOS) -> None:
    (metadata,) = unpacked.glob("*.dist-info")
    listing = ["The shared libraries in this wheel, each with its package and where its source is.", ""]
    for library in sorted((unpacked / system.BUNDLED).iterdir()):
        origin = system.origin(library.name)
        if not origin.licences:
            sys.exit(f"{origin.package} has no licence file, so {library.name} cannot be distributed")
        folder = metadata / "licenses/bundled" / origin.package.split()[0]
        folder.mkdir(parents=True, exist_ok=True)
        for licence in origin.licences:
            shutil.copyfile(licence, folder / licence.name)
        listing.append(f"{library.name}: {origin.package}, from {origin.source}")
    (metadata / "licenses/bundled/README.txt").write_text("\n".join(listing) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        system = MacOS() if sys.platform == "darwin" else Linux(work)

        # This builds the wheel from the source archive, which shows that the archive is whole.
        run("pyproject-build", "--outdir", work / "plain", ROOT, **system.prepare())
        system.bundle(only_wheel(work / "plain"), work / "bundled")
        run("wheel", "unpack", "--dest", work / "unpacked", only_wheel(work / "bundled"))
        (unpacked,) = (work / "unpacked").iterdir()
        add_licences(unpacked, system)

        output.mkdir(parents=True, exist_ok=True)
        for earlier in [*output.glob("pirun-*.whl"), *output.glob("lerobot_policy_pirun-*.whl")]:
            earlier.unlink()  # the manual finds the wheel by a pattern
        run("wheel", "pack", "--dest-dir", output, unpacked)
        shutil.copy(next(work.glob("plain/*.tar.gz")), output)
        run("pyproject-build", "--wheel", "--outdir", output, ROOT / "python/lerobot-plugin")


if __name__ == "__main__":
    main()
