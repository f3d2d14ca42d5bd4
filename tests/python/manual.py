"""The pages of the manual, with their blocks of code, their headings and their links."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# A comment on the line above a fence says what is special about the block.
FENCED = re.compile(r"^(?:<!-- (?P<note>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```$", re.M | re.S)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int  # Of the first line of code.
    language: str
    note: str
    code: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    def said(self, key):
        """The rest of a note such as "file: shapes.csv", or None if it has another key."""
        return self.note.removeprefix(f"{key}: ") if self.note.startswith(f"{key}: ") else None


def blocks(page, language=None):
    text = page.read_text(encoding="utf-8")
    return [
        Block(page, text.count("\n", 0, found.start("code")) + 1, found["language"], found["note"] or "", found["code"])
        for found in FENCED.finditer(text)
        if language in (None, found["language"])
    ]


def all_blocks(language=None):
    return [block for page in PAGES for block in blocks(page, language)]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them: a heading that comes again is numbered."""
    names = [
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose(page))
    ]
    return {f"{name}-{count}" if (count := names[:i].count(name)) else name for i, name in enumerate(names)}


def links(page):
    """The file and the anchor of each link within the repository."""
    without_code = re.sub(r"(?m)`[^`\n]*`|^    .*", "", prose(page))
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", without_code)
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]
