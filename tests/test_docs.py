"""The manual's examples and the demo run."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if EXAMPLE.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "sample_data.py"), run_name="__main__")
    names = {"__name__": "example"}
    for example in EXAMPLE.findall(page.read_text()):
        exec(compile(example, page.name, "exec"), names)


def test_the_readme_links_to_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text())) == {
        page.name for page in ROOT.glob("docs/*.md")
    }


def test_the_demo_learns_and_resumes():
    output = subprocess.check_output([sys.executable, ROOT / "examples" / "demo.py"], text=True)
    assert float(re.search(r"held-out digits: ([\d.]+)%", output)[1]) > 85
    assert "equal those of an undisturbed run" in output


def test_a_torchtext_dataset_runs_unchanged():
    output = subprocess.check_output([sys.executable, ROOT / "examples" / "torchtext_dataset.py"], text=True)
    assert "50 questions; the first is 'What is 0 + 1?'" in output
    assert "read the same from the cache" in output
