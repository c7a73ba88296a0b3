"""MkDocs hooks: the site's pages that come from the top folder, the notebook, the commands and the code."""

import io
import json
import os
import re
from contextlib import redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

from mkdocs.structure.files import File, Files

import multiceleba
import reference_training
from multiceleba.__main__ import COMMANDS, main

DOCS = Path(__file__).resolve().parents[1]
TOP_PAGES = {
    "index.md": DOCS.parent / "README.md",
    **{name: DOCS.parent / name for name in ("CONTRIBUTING.md", "DATASET_CARD.md", "CHANGELOG.md")},
}
ON_SITE = {path: name for name, path in TOP_PAGES.items()} | {DOCS / "tutorial.ipynb": "tutorial.md"}
# It needs CelebA's labels, so only the workflow writes it, after this build.
WORKFLOWS_PAGE = (
    '<a href="leaderboards/multiceleba-partial.html">See the ranking on MultiCelebA\'s sample.</a>'
)
SUBCOMMANDS = {"leaderboard": ["leaderboard add", "leaderboard check", "leaderboard show"]}


def on_files(files: Files, config) -> Files:
    pages = {name: path.read_text("utf-8") for name, path in TOP_PAGES.items()}
    for name, text in (pages | {"tutorial.md": tutorial(), "commands.md": commands()}).items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, page, **_) -> str:
    name = page.file.src_uri
    markdown = relinked(markdown, TOP_PAGES.get(name, DOCS / name))
    if name == "leaderboard.md" and "GITHUB_ACTIONS" in os.environ:
        return markdown.replace("\n", f"\n\n{WORKFLOWS_PAGE}\n", 1)
    return markdown + reference(markdown) if name == "api.md" else markdown


def relinked(markdown: str, origin: Path) -> str:
    """Pages link as GitHub needs. A link to a file that the site lacks becomes plain text."""

    def link(match: re.Match) -> str:
        text, file, anchor = match.groups()
        target = (origin.parent / file).resolve()
        if target.is_relative_to(DOCS) or target in ON_SITE:
            return f"[{text}]({ON_SITE.get(target) or target.relative_to(DOCS).as_posix()}{anchor})"
        return text if target.exists() else match[0]

    return re.sub(r"\[([^\]]*)\]\((?!https?:)([^)#]+)(#[^)]*|)\)", link, markdown)


def tutorial() -> str:
    cells = json.loads((DOCS / "tutorial.ipynb").read_bytes())["cells"]
    forms = {"markdown": "{}", "code": "```python\n{}\n```"}
    first, *rest = (forms[cell["cell_type"]].format("".join(cell["source"])) for cell in cells)
    download = '<a href="tutorial.ipynb" download>Download the notebook</a>, and run it to see its tables.'
    return "\n\n".join([first, download, *rest])


def commands() -> str:
    names = [name for command in COMMANDS for name in SUBCOMMANDS.get(command, [command])]
    sections = [f"## {name}\n\n{help_of(name)}" for name in names]
    return "\n\n".join(["# Commands", help_of(""), *sections])


def help_of(command: str) -> str:
    with patch.dict(os.environ, COLUMNS="80"), redirect_stdout(io.StringIO()) as text, suppress(SystemExit):
        main([*command.split(), "--help"])
    return f"```text\n{text.getvalue()}```"


def reference(overview: str) -> str:
    """Every public name, then each that the overview spells out with its module."""
    sections = {
        package.__name__: [f"{package.__name__}.{name}" for name in package.__all__]
        for package in (multiceleba, reference_training)
    }
    sections["Other names"] = re.findall(r"`(\w+(?:\.\w+){2,})`", overview)
    return "".join(
        f"\n## {title}\n\n" + "".join(f"::: {name}\n\n" for name in names)
        for title, names in sections.items()
    )
