"""The examples in the manual's pages, for tests to run."""

import re

from harness import ROOT


def examples(page, language, heading=None):
    """The code blocks in that language of a page of docs/, or of one of its sections."""
    text = (ROOT / "docs" / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert blocks, f"no {language} in {page}"
    return blocks
