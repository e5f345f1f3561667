"""Hooks for MkDocs. The site has the layout of a clone, so that the same links work in both."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
#: The pages, and the files that they link to.
SOURCES = (
    "*.md",
    "LICENSE",
    "beam_dataflow/providers.yaml",
    "docs/**/*.md",
    "docs/*.css",
    "docs/*.png",
    "examples/README.md",
    "examples/LICENSE*",
    "examples/*.py",
)


def on_files(files: Files, config: Any) -> Files:
    of_the_theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(ROOT).as_posix() for each in SOURCES for path in ROOT.glob(each)]
    ours = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    return Files([*ours, *of_the_theme])


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Puts a command's help in the place of a block that only asks for it."""
    return re.sub(r"```sh\nbeam-dataflow (\w+) --help\n```", _help, markdown)


def _help(block: re.Match[str]) -> str:
    command = Path(sys.executable).with_name("beam-dataflow")
    return f"```text\n{subprocess.check_output([command, block[1], '--help'], text=True)}```"
