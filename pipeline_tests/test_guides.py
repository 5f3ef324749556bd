"""Follows the README's example and the guides, and compares what each command prints with what the page shows."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from pipeline_tests.forking import Forked
from pipeline_tests.kit import ROOT

pytestmark = pytest.mark.slow

FILE_OR_SESSION = re.compile(r"(?:save this as `(\S+)`:\n\n```\w+\n|```console\n)(.*?)```", re.DOTALL)


def pattern_of(shown):
    """A line of three dots stands for any lines, and three dots within a line for any text."""
    lines = (
        r"(?:.*\n)*?" if line == "..." else re.escape(line).replace(re.escape("..."), ".*") + r" *\n"
        for line in shown.splitlines()
    )
    return "".join(lines)


def in_a_shell(command, folder, environment):
    return subprocess.Popen(command, shell=True, cwd=folder, env=environment, stdout=PIPE, stderr=PIPE, text=True)


def forked(command, folder, environment):
    """Only what a shell would pass on as it stands is forked."""
    if command.startswith("healthpipe ") and re.fullmatch(r"""([\w ,.:/=-]|"[^"$`\\]*")*""", command):
        return Forked(shlex.split(command), folder, environment)
    return in_a_shell(command, folder, environment)


def follow(page, folder, start=forked):
    environment = {name: value for name, value in os.environ.items() if name != "HEALTHPIPE_HOME"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    compared = 0
    for file, block in FILE_OR_SESSION.findall(page):
        if file:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_text(block)
            continue
        for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block):
            process = start(command, folder, environment)
            out, err = process.communicate()
            assert process.returncode == (1 if "HELD" in shown else 0), err
            if shown:
                assert re.fullmatch(pattern_of(shown), out.lstrip("\n")), f"{command}\n{out}"
                compared += 1
    return compared


def test_the_readmes_example(tmp_path):
    assert follow((ROOT / "README.md").read_text(), tmp_path, in_a_shell) == 3


@pytest.mark.parametrize("guide", ["monthly-files", "nightly-database", "red-check"])
def test_a_guide(tmp_path, guide):
    page = (ROOT / "docs" / "guides" / f"{guide}.md").read_text()
    example = re.search(r"\[`(examples/\w+)`\]", page)[1]
    assert follow(page, shutil.copytree(ROOT / example, tmp_path / "copy")) > 5
