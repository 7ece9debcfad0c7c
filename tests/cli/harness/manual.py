"""Reads the manual's examples."""

import re
import textwrap

from .program import ROOT


def section(page, heading):
    """From that heading to the next of the second level."""
    _, found, rest = (ROOT / page).read_text().partition(f"\n## {heading}\n")
    assert found, f"{page} has no section {heading}"
    return rest.partition("\n## ")[0]


def code_blocks(text):
    """Each block's language and code."""
    blocks = re.findall(r"^ *```(\w*)\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)
    return [(language, textwrap.dedent(code)) for language, code in blocks]


def examples(page, language):
    """The code of that page's blocks in that language."""
    return [code for found, code in code_blocks((ROOT / page).read_text()) if found == language]
