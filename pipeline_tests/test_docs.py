import ast
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

import pipeline
import pipeline.signals
from pipeline.cli import app_for
from pipeline.model.settings.resolving import Settings, resolve
from pipeline.report.reference import reference_of
from pipeline.sources import BUILT_IN, find_source
from pipeline.store.disk.home import Home
from pipeline_tests.kit import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md")), *sorted(DOCS.glob("*/*.md"))]
PAGE_NAMED = {page.name: page for page in PAGES}
CLI = typer.main.get_command(app_for())


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_reference_is_what_make_reference_writes(bench, name):
    written = (DOCS / "sources" / "rules" / f"{name}.md").read_text()
    assert written == reference_of(find_source(bench.home, name)) + "\n"


def test_every_link_leads_somewhere():
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS.rglob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())]
    assert links and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_every_command_and_setting_is_listed():
    for page, names in (("commands.md", CLI.commands), ("settings.md", Settings.model_fields)):
        assert [name for name in names if not re.search(rf"`{name}\b", PAGE_NAMED[page].read_text())] == []


def test_every_anchor_leads_to_a_heading():
    def anchors(page):
        return {
            re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in re.findall(r"(?m)^#+ (.*)", page.read_text())
        }

    links = [(page, *link) for page in PAGES for link in re.findall(r"\]\(([\w./-]*)#([^)]+)", page.read_text())]
    assert [(p.name, to, at) for p, to, at in links if at not in anchors(p.parent / to if to else p)] == []


def blocks(language):
    return [
        (page.name, block)
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
    ]


def commands():
    lines = ((page, shlex.split(line, comments=True)) for page, block in blocks("sh") for line in block.splitlines())
    return [(page, words[1:]) for page, words in lines if words[:1] == ["healthpipe"]]


def test_every_file_that_is_named_is_there():
    folders = "deploy|benchmarks|examples|pipeline|pipeline_tests|docs"
    named = {name for page in PAGES for name in re.findall(rf"(?<![\w/.])(?:{folders})/[\w@./-]*\w", page.read_text())}
    named |= {
        f"pipeline_tests/{name.removeprefix('pipeline_tests/')}"
        for name in re.findall(r"`([\w/]*test_\w+\.py)`", (DOCS / "architecture.md").read_text())
    }
    code = re.findall(r"`([\w/]+/(?!test_)\w+\.(?:py|toml|sql))`", (DOCS / "architecture.md").read_text())
    named |= {name if name.startswith("pipeline") else f"pipeline/{name}" for name in code}
    assert "deploy/healthpipe.service" in named and [name for name in named if not (ROOT / name).exists()] == []


def test_every_command_that_is_shown_takes_those_arguments():
    shown = [words for _, words in commands()]
    # In the table of commands, each option stands in brackets.
    for usage in re.findall(
        r"(?m)(?:^\| |, )`(\w+ [^`]*)`", PAGE_NAMED["commands.md"].read_text().split("\n## Commands")[1]
    ):
        name, options = usage.split()[0], set(re.findall(r"--[\w-]+", usage))
        if command := CLI.commands.get(name):
            assert options <= {flag for each in command.params for flag in each.opts}, usage
    for name, *words in shown:
        command = CLI.commands[name].commands[words.pop(0)] if name == "users" else CLI.commands[name]
        command.make_context(name, words)
    assert len(shown) > 50


def test_every_declaration_and_setting_that_is_shown_loads(bench):
    for page, block in blocks("python"):
        tree = ast.parse(block.replace(", ...)", ")") + (")" if block.rstrip().endswith(",") else ""))
        if page not in ("signals.md", "own-source.md") and "..." not in block:
            exec(block, vars(pipeline).copy())
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
            if function := getattr(pipeline, call.func.id, None) or getattr(pipeline.signals, call.func.id, None):
                inspect.signature(function).bind_partial(*call.args, **{each.arg: None for each in call.keywords})
    district = dict(vars(pipeline))
    exec(next(block for page, block in blocks("python") if page == "files.md"), district)
    for _, block in blocks("toml"):
        for source in (district["source"], find_source(bench.home, "tb")):
            resolve(source, tomllib.loads(block), {})


@pytest.mark.slow
def test_the_examples_run(bench):
    """In one home, on smaller deliveries. Left out is what needs a server, or a file or batch of the reader's own."""
    pages = ["labs", "tb", "senders", "ehr", "export", "privacy", "own-source", "modes"]
    needs_more = ("://", "indicators.json", "returned/", "drill-", "999-")
    for page in (f"{name}.md" for name in pages):
        # test_example.py runs the tour, but for its look at a built-in source.
        for words in (w for each, w in commands() if each == page and (page != "own-source.md" or "ehr" in w)):
            if words[0] == "generate":
                shutil.rmtree(bench.root / words[2], ignore_errors=True)
                words = [*words, "--size", "8" if words[1] == "ehr" else "100"]
            if words[0] == "generate" and page == "modes.md":
                bench.home = Home(bench.root / "nightly")
                bench.settings("hold_above = 1")  # In so small a night, one row is over a tenth of a table.
            if not any(mark in word for word in words for mark in needs_more):
                bench.cli(*words)
        shutil.rmtree(bench.root / "out", ignore_errors=True)


def follow(bench, page, *starts):
    """Runs the page's shell blocks that start with these words."""
    blocks = re.findall(r"```sh\n(.*?)```", PAGE_NAMED[page].read_text(), re.DOTALL)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"HEALTHPIPE_HOME": str(bench.home.root), "PATH": path}
    for start in starts:
        (block,) = (block for block in blocks if block.startswith(start))
        done = subprocess.run(["sh", "-ec", block], cwd=bench.root, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_first_run_and_its_backup_as_the_manual_has_them(bench):
    follow(bench, "commands.md", "healthpipe generate labs")
    bench.cli("undo", "labs", "june")
    bench.cli("reverse", bench.json("decisions")[0]["decision_id"])
    assert bench.cli("users", "add", "maria", typed="a long enough password").stderr == ""
    before = bench.everything(), bench.json("users", "list")
    follow(bench, "team.md", "tar -c")
    for folder in (bench.home.root, bench.root / "june"):
        shutil.rmtree(folder)
    bench.home = Home(bench.root / "restored")
    bench.home.root.mkdir()
    follow(bench, "team.md", "tar -x")
    assert (bench.everything(), bench.json("users", "list")) == before
    bench.cli("undo", "labs", "june")
