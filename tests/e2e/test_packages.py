"""What `./dev package` leaves in dist/, and the last commit, installed as the manual says.

These need root, debootstrap and the network. They run with `./dev test -m packages`.
"""

import os
import shutil
import subprocess
import sys

import pytest
from harness import BIN, ROOT, Hone
from manual import examples

pytestmark = pytest.mark.packages

CHECK = examples("installing.md", "sh", "Checking a host")[0]
BUILT = "test -s out/libgemm.so -a -s out/libgemm.a -a -s out/gemm.h"
# It tunes, builds, loads and calls, from the command line and from Python.
BOTH_WAYS = f"""
{CHECK}{BUILT}
python first.py
python - <<'END'
import hone, numpy
x = numpy.ones((1, 64, 64), "float32")
numpy.save("x.npy", x)
for library in ("out/libgemm.so", hone.build("matmul", "again", params=dict(M=64, N=64, K=64))):
    assert (hone.load(library)(x, x) == 64).all()
END
hone run matmul M=64 N=64 K=64 --input X=x.npy --input Y=x.npy --output Z=z.npy
"""
VENV = "/usr/bin/python3 -m venv venv\nsource venv/bin/activate\n"


def packaged(pattern):
    found = list((ROOT / "dist").glob(pattern))
    assert len(found) == 1, f"expected one dist/{pattern}: run ./dev package"
    return found[0]


def bare_root(suite, folder):
    """A new root with nothing but Debian's essential packages. The download is kept."""
    kept = ROOT / "build-package" / "roots" / suite
    if not kept.exists():
        partial = kept.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        command = ["unshare", "--mount", "debootstrap", "--variant=minbase", suite, partial]
        subprocess.run(command, check=True)
        partial.rename(kept)
    subprocess.run(["cp", "-a", kept, folder / suite], check=True)
    return folder / suite


def run_inside(root, script):
    """In namespaces of its own, so that no mount or process outlasts it."""
    enter = """
        mount -t proc proc "$1/proc"; mount --rbind /dev "$1/dev"; mount --rbind /sys "$1/sys"
        exec chroot "$1" env -i HOME=/root HONE_LOCK_DIR=/root PATH=/usr/sbin:/usr/bin \\
          bash -exc "cd; $2"
    """
    command = ["unshare", "--mount", "--pid", "--fork", "sh", "-ec", enter, "sh", root, script]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)


def run_outside_the_checkout(folder, script, **variables):
    environment = Hone(folder).env | {"URL": ROOT.as_uri()} | variables
    subprocess.run(["bash", "-exc", script], cwd=folder, env=environment, check=True)


def test_the_archive_tunes_in_a_bare_root_of_a_newer_distribution(tmp_path):
    archive = packaged("*.tar.xz")
    assert archive.stat().st_size < 55 << 20
    root = bare_root("trixie", tmp_path)
    shutil.copy(archive, root / "root")
    # So bare a root has no xz.
    subprocess.run(["xz", "--decompress", root / "root" / archive.name], check=True)
    unpack = examples("installing.md", "sh", "The archive")[0].replace(".tar.xz", ".tar")
    run_inside(root, unpack + CHECK + BUILT)

    libraries = {path.name.split(".so")[0] for path in (root / "root/hone/lib/hone").iterdir()}
    assert {"libstdc++", "gpu_check"} <= libraries
    assert not libraries & {"libc", "libm", "libpthread", "libcuda", "libnvrtc"}
    assert (root / "root/hone/share/doc/hone/licences/libgrpc29").stat().st_size > 0


def test_the_deb_alone_tunes_and_builds_in_a_clean_root(tmp_path):
    root = bare_root("bookworm", tmp_path)
    shutil.copy(packaged("*.deb"), root / "root")
    install = examples("installing.md", "sh", "The Debian package")[0]
    run_inside(root, "apt-get update\n" + install + CHECK + BUILT + "\ntest ! -e /usr/bin/cc")


def test_an_install_from_a_git_url_outlives_its_checkout(tmp_path):
    install = examples("installing.md", "sh", "From source")[0]
    cache = subprocess.check_output(["ccache", "--get-config", "cache_dir"], text=True).strip()
    script = install + "cd .. && rm -rf hone\n" + CHECK + BUILT
    run_outside_the_checkout(tmp_path, script, HOME=str(tmp_path), CCACHE_DIR=cache)
    assert os.access(tmp_path / ".local/bin/hone", os.X_OK)


def test_the_wheel_alone_does_it_all_in_a_root_with_only_python(tmp_path):
    wheel = packaged("*manylinux*.whl")
    assert wheel.stat().st_size < 100e6
    root = bare_root("bookworm", tmp_path)
    home = root / "root"
    shutil.copy(wheel, home)
    (home / "first.py").write_text(examples("python.md", "python")[0])
    # The root's own pip could lack this machine's settings, so it gets its dependencies as files.
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", home / "wheels"]
    subprocess.run([*download, f"{wheel}[cuda]"], check=True)
    run_inside(
        root,
        "apt-get update && apt-get install -y --no-install-recommends python3-venv\n"
        "export PIP_NO_INDEX=1 PIP_FIND_LINKS=$PWD/wheels\n"
        + VENV
        + examples("installing.md", "sh", "The Python package")[0]
        + BOTH_WAYS
        + f"test ! -e /usr/bin/cc && pip install '{wheel.name}[cuda]' && deactivate\n"
        "venv/bin/hone build matmul M=64 N=64 K=64 --target cuda:sm_90 -o gpu",
    )
    assert list(home.glob("venv/lib/*/site-packages/hone_tuner-*/licenses/licences/libgrpc29"))


def test_pip_builds_the_programs_from_a_git_url(tmp_path):
    (tmp_path / "first.py").write_text(examples("python.md", "python")[0])
    install = examples("installing.md", "sh", "The Python package")[1]
    run_outside_the_checkout(tmp_path, VENV + install + BOTH_WAYS, HONE_BIN="")


def test_pip_gives_the_client_where_the_programs_cannot_be_built(tmp_path):
    (tmp_path / "first.py").write_text(examples("python.md", "python")[0])
    install = examples("installing.md", "sh", "The Python package")[1]
    script = f"{VENV}CXX=false {install}test ! -e venv/bin/hone\npython first.py"
    run_outside_the_checkout(tmp_path, script, HONE_BIN=str(BIN))
