"""The archive of `make archive`. `make test-dist` also runs it in a system that has nothing but Python."""

import os
import re
import shutil
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from harness import CASES, PROGRAM, ROOT, SANITIZED

pytestmark = [
    pytest.mark.skipif(SANITIZED, reason="builds with sanitizers are not installed"),
    pytest.mark.skipif(not shutil.which("dpkg-query"), reason="the archive is made only on Debian and Ubuntu"),
]

CERTIFICATE_VARIABLES = ["CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR"]


def run(*command, cwd=None, **changes):
    """A variable that is None is removed."""
    env = {name: str(value) for name, value in (os.environ | changes).items() if value is not None}
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600, check=False)


def output_of(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def root(tmp_path_factory, worker_id):
    """The unpacked archive. Making it is slow, so pytest's workers share one."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "an archive"
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        os.lockf(lock.fileno(), os.F_LOCK, 0)
        if not (folder / "unpacked here").exists():
            output_of(ROOT / "scripts/make-archive", PROGRAM.parent, folder)
            (archive,) = folder.glob("pirun-*-linux-*.tar.gz")
            output_of("tar", "-xzf", archive, cwd=folder)
            (folder / archive.name.removesuffix(".tar.gz")).rename(folder / "unpacked here")
    return folder / "unpacked here"


def libraries_of(file):
    """The paths of all that it needs, by name."""
    return {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (.+) \(0x", output_of("ldd", file))}


def bundled(root):
    return {path.name for path in (root / "lib/pirun").iterdir()}


def test_it_is_small_and_has_every_case(root):
    (archive,) = root.parent.glob("*.tar.gz")
    assert archive.stat().st_size < 40 << 20
    assert len(list(root.glob("check/tests/fixtures/*/cases/*.json"))) == len(CASES)


@pytest.mark.parametrize("file", ["libexec/pirun", "lib/libpirun.so"])
def test_only_glibc_zlib_and_zstd_come_from_the_host(root, file):
    needed = libraries_of(root / file)
    from_host = {name.split(".")[0] for name, path in needed.items() if not path.is_relative_to(root)}
    glibc = {"libc", "libdl", "libm", "libpthread", "libresolv"}
    assert {"libc", "libzstd"} <= from_host <= glibc | {"libz", "libzstd"}
    assert needed["libcjson.so.1"].is_relative_to(root)


def test_every_bundled_library_has_its_licence_and_source(root):
    sources = (root / "licenses/README.txt").read_text()
    assert "libcurl.so.4" in bundled(root)
    for name in bundled(root):
        assert "copyright" in (root / f"licenses/{name}.txt").read_text(errors="replace").lower()
        assert re.search(rf"^{re.escape(name)} \S+=\d", sources, re.MULTILINE)
    assert (root / "LICENSE").exists() and (root / "licenses/common-licenses/LGPL-2.1").exists()


def test_drivers_keep_their_own_libraries(root):
    """The loader tells what each OpenCL driver on this machine needs. libffi has had one interface since version 8."""
    trace = run(root / "bin/pirun", "devices", LD_DEBUG="files")
    drivers = set(re.findall(r"file=(\S+) \[0\];\s+dynamically loaded by \S*libOpenCL", trace.stderr))
    if not drivers:
        pytest.skip("there is no OpenCL driver")
    assert "opencl:0" in trace.stdout
    loaded = [Path(path) for path in re.findall(r"calling init: (.+)", trace.stderr)]
    needed = {name for path in loaded if path.name in {Path(d).name for d in drivers} for name in libraries_of(path)}
    assert "libc.so.6" in needed and needed & bundled(root) <= {"libffi.so.8"}
    assert "(RPATH)" not in output_of("readelf", "--dynamic", root / "libexec/pirun")  # which drivers would inherit


def test_both_commands_run_through_links_and_write_nothing_beside_them(root, tmp_path):
    before = set(root.rglob("*"))
    for name in ("pirun", "pirun-check"):
        (tmp_path / f"link to {name}").symlink_to(root / "bin" / name)
    assert str(root) in output_of(tmp_path / "link to pirun", "inspect", "demo", "--device=cpu", "--json")
    flags = ["--quick", "--device=cpu", "--size=tiny", "--mode=default"]
    printed = output_of("./link to pirun-check", *flags, cwd=tmp_path, PYTHON=sys.executable, PIRUN="/not/this")
    assert "cpu f32 default: 8 of 8 pass" in printed and "0 failed, 0 not run" in printed
    assert "| pi0.5 (tiny) |" in printed and "| smolvla (tiny) |" in printed
    assert next(tmp_path.glob("pirun-check-*.txt")).read_text() == printed
    assert set(root.rglob("*")) == before


@pytest.mark.parametrize(
    ("tool", "answer", "saying"),
    [
        ("getconf", "echo glibc 2.9", r"needs glibc 2\.\d\d or later, but this system has glibc 2\.9;"),
        ("getconf", "exit 1", "has another C library"),
        ("uname", "echo s390x", "this machine is s390x"),
        ("python3", "exit 1", "needs Python 3.10 or later with NumPy"),
    ],
)
def test_a_system_that_cannot_run_it_is_told_why(root, tmp_path, tool, answer, saying):
    (tmp_path / tool).write_text(f"#!/bin/sh\n{answer}\n")
    (tmp_path / tool).chmod(0o755)
    done = run(root / "bin/pirun-check", PATH=f"{tmp_path}:{os.environ['PATH']}", PYTHON=None)
    assert done.returncode == 1 and re.search(saying, done.stderr), done.stderr


@pytest.fixture
def https_hub(tmp_path):
    """The address of a Hub that has no models. Its certificate is certificate.pem in tmp_path."""

    class NotFound(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ed25519", "-nodes", "-keyout", "key.pem"]
    output_of("openssl", "req", "-x509", *key, *subject, "-out", "certificate.pem", cwd=tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    with HTTPServer(("127.0.0.1", 0), NotFound) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("place", ["ssl/certs/ca-certificates.crt", "pki/tls/certs/ca-bundle.crt", "nowhere.crt"])
def test_a_download_trusts_the_certificates_of_the_host(root, tmp_path, request, place):
    if not shutil.which("openssl") or run("unshare", "-rm", "mount", "--bind", tmp_path, "/etc").returncode:
        pytest.skip("it needs openssl, and a mount namespace to give pirun another /etc")
    address = request.getfixturevalue("https_hub")
    (tmp_path / "etc" / place).parent.mkdir(parents=True)
    shutil.copy(tmp_path / "certificate.pem", tmp_path / "etc" / place)
    with_own_etc = ["unshare", "-rm", "sh", "-c", 'mount --bind etc /etc && exec "$@"', "sh"]
    variables = dict.fromkeys([*CERTIFICATE_VARIABLES, "HF_HUB_OFFLINE"]) | {"HF_ENDPOINT": address}
    errors = run(*with_own_etc, root / "bin/pirun", "download", "someone/arm", cwd=tmp_path, **variables).stderr
    assert ("SSL" if place == "nowhere.crt" else "has no public repository") in errors


@pytest.mark.skipif(not shutil.which("openssl"), reason="it needs openssl")
def test_missing_certificates_are_named(pirun, https_hub):
    variables = dict.fromkeys([*CERTIFICATE_VARIABLES, "HF_HUB_OFFLINE"]) | {"HF_ENDPOINT": https_hub}
    variables["SSL_CERT_FILE"] = "absent.pem"
    pirun.refuses("download", "someone/arm", env=variables, saying=["in absent.pem", "ca-certificates"])
