import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.cli import app
from pipeline.model.settings import Settings
from pipeline.report.reference import reference_of
from pipeline.sources import BUILT_IN, find_source
from pipeline.store.home import Home
from pipeline_tests.kit import ROOT

DOCS = ROOT / "docs"


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_reference_is_what_make_reference_writes(bench, name):
    assert (DOCS / "reference" / f"{name}.md").read_text() == reference_of(find_source(bench.home, name)) + "\n"


def test_every_link_leads_somewhere():
    pages = [ROOT / "README.md", *DOCS.rglob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())]
    assert links and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_every_command_and_setting_is_listed():
    commands = [command.name or command.callback.__name__ for command in app.registered_commands]
    for page, names in (("operating.md", commands), ("settings.md", Settings.model_fields)):
        assert [name for name in names if not re.search(rf"`{name}\b", (DOCS / page).read_text())] == []


def test_every_anchor_leads_to_a_heading():
    def anchors(page):
        return {
            re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in re.findall(r"(?m)^#+ (.*)", page.read_text())
        }

    pages = [ROOT / "README.md", *DOCS.glob("*.md")]
    links = [(page, *link) for page in pages for link in re.findall(r"\]\(([\w./-]*)#([^)]+)", page.read_text())]
    assert [(p.name, to, at) for p, to, at in links if at not in anchors(p.parent / to if to else p)] == []


def follow(bench, page, *starts):
    """Runs the page's shell blocks that start with these words."""
    blocks = re.findall(r"```sh\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"HEALTHPIPE_HOME": str(bench.home.root), "PATH": path}
    for start in starts:
        (block,) = (block for block in blocks if block.startswith(start))
        done = subprocess.run(["sh", "-ec", block], cwd=bench.root, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_first_run_and_its_backup_as_the_manual_has_them(bench):
    follow(bench, "operating.md", "healthpipe generate labs")
    bench.cli("undo", "labs", "june")
    bench.cli("reverse", bench.json("decisions")[0]["decision_id"])
    assert bench.start("users", "add", "maria", stdin=-1).communicate("a long enough password")[1] == ""
    before = bench.everything(), bench.json("users", "list")
    follow(bench, "team.md", "tar -c")
    for folder in (bench.home.root, bench.root / "june"):
        shutil.rmtree(folder)
    bench.home = Home(bench.root / "restored")
    bench.home.root.mkdir()
    follow(bench, "team.md", "tar -x")
    assert (bench.everything(), bench.json("users", "list")) == before
    bench.cli("undo", "labs", "june")
