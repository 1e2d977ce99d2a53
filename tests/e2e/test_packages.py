"""What `./dev package` leaves in dist/, and the last commit, installed as the manual says.

These need root, debootstrap and the network. They run with `./dev test -m packages`.
"""

import os
import shutil
import subprocess

import pytest
from harness import BIN, ROOT, Hone
from manual import examples

pytestmark = pytest.mark.packages

CHECK = examples("installing.md", "sh", "Checking a host")[0]
BUILT = "test -s out/libgemm.so -a -s out/libgemm.a -a -s out/gemm.h"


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
        exec chroot "$1" env -i HOME=/root PATH=/usr/sbin:/usr/bin bash -exc "cd; $2"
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


@pytest.mark.parametrize("way", [0, 1], ids=["wheel", "git"])
def test_pip_install_then_tune_load_and_call(tmp_path, way):
    shutil.copy(packaged("*.whl"), tmp_path)
    (tmp_path / "first.py").write_text(examples("python.md", "python")[0])
    install = examples("installing.md", "sh", "The Python package")[way]
    script = "/usr/bin/python3 -m venv venv\nsource venv/bin/activate\n"
    run_outside_the_checkout(tmp_path, script + install + "python first.py", HONE_BIN=str(BIN))
