"""MkDocs hooks that put the README, its neighbours and the examples in the site, so that none needs a copy in docs/."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
TOP_PAGES = {"index.md": "README.md", "CONTRIBUTING.md": "CONTRIBUTING.md", "CHANGELOG.md": "CHANGELOG.md"}


def on_files(files, config):
    pages = {page: (ROOT / name).read_text("utf-8") for page, name in TOP_PAGES.items()}
    for path in sorted(ROOT.glob("examples/*.py")):
        pages[f"examples/{path.stem}.md"] = f"# `examples/{path.name}`\n\n```python\n{path.read_text('utf-8')}```\n"
    for page, text in pages.items():
        files.append(File.generated(config, page, content=text))


def on_page_markdown(markdown, **_):
    """Links are written to work in the repository."""
    markdown = re.sub(r"\]\((?:\.\./)?(examples/\w+)\.py\)", r"](\1.md)", markdown)
    return markdown.replace("](docs/", "](").replace("](../README.md", "](index.md")
