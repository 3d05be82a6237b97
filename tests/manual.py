"""The manual's pages, and the examples on them."""

import re
import shlex
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md"), *ROOT.glob("[!.]*/README.md")])


def by_name(path):
    return str(path.relative_to(ROOT))


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?) *```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [dedent(block) for block in found]


def commands(page):
    """Each shell command as a list of words, up to any redirection."""
    lines = "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line.partition(" > ")[0], comments=True))]


def run_python(page, **names):
    exec("\n".join(blocks(page, "python")), names)
    return names
