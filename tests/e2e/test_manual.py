"""Follows the manual's pages as a reader would: saves their files, and runs their commands."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BIN, ROOT, TIMEOUT_SECONDS

# A block of commands, or a block that the paragraph before it says to save.
STEP = re.compile(
    r"(?:[Ss]ave this as `(?P<file>[^`]+)`(?:[^\n]|\n(?!\n))*\n\n```\w*|^```sh)"
    r"\n(?P<text>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)


@pytest.mark.parametrize(
    "page",
    [
        "../README.md",
        "your-operator.md",
        "schedules.md",
        "sizes.md",
        "state.md",
        "from-tvm.md",
        "own-kernels.md",
    ],
)
def test_a_pages_commands_work(hone, page):
    path = os.pathsep.join([str(BIN), str(Path(sys.executable).parent), hone.env["PATH"]])
    found = STEP.finditer((ROOT / "docs" / page).read_text())
    steps = [step for step in found if not step["text"].startswith("./dev")]
    assert any(step["file"] for step in steps)
    for step in steps:
        if step["file"]:
            (hone.folder / step["file"]).write_text(step["text"])
            continue
        script = re.sub(r"--(time \w+|trials \d+)", "--trials 2", step["text"])
        result = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=hone.folder,
            env=hone.env | {"PATH": path},
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}"


def test_the_manuals_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {link}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page.name}: {link}"
