"""The examples, with the commands of the docs. That of nutrition runs on the wheel that this checkout builds."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.store.disk.home import Home
from pipeline_tests.kit import ROOT

pytestmark = pytest.mark.slow

IN_A_TEAMS_PROJECT = """
import dagster as dg, pipeline
from definitions import HOME, defs
from pipeline.dagster import read_table
assert "site" in pipeline.__file__
OWN = ["villages_to_visit", "villages_screened"]
theirs = dg.Definitions(resources={"duckdb": "their own"}, executor=dg.multiprocess_executor)
merged = dg.Definitions.merge(defs, theirs)
dg.Definitions.validate_loadable(merged)
assert {key.path[0] for key in merged.resolve_all_asset_keys()} == {"census", "screening", *OWN}
instance = dg.DagsterInstance.ephemeral()
instance.add_dynamic_partitions("screening_batches", ["march"])
assert merged.resolve_job_def("screening_job").execute_in_process(instance=instance, partition_key="march").success
job = merged.resolve_implicit_global_asset_job_def()
result = job.execute_in_process(instance=instance, asset_selection=list(map(dg.AssetKey, OWN)))
coverage = read_table("screening_gold.coverage", HOME)
assert result.output_for_node("villages_screened") == (coverage.percent > 0).sum() > 0
print(result.output_for_node("villages_to_visit"))
"""


def test_the_walk_through(tmp_path):
    def run(command, **options):
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    source, site = tmp_path / "checkout", tmp_path / "site"
    shutil.copytree(ROOT / "pipeline", source / "pipeline")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--no-build-isolation",
            "--target",
            site,
            source,
        ]
    )
    project = shutil.copytree(ROOT / "examples" / "nutrition", tmp_path / "nutrition")
    path = os.pathsep.join([str(site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = {"PYTHONPATH": str(site), "PATH": path, "HEALTHPIPE_HOME": ".", "DAGSTER_DISABLE_TELEMETRY": "yes"}
    inside = {"cwd": project, "env": os.environ | variables}

    page = (ROOT / "docs" / "guides" / "own-source.md").read_text()
    walk = page[page.index("## A whole project") : page.index("## Related tables")]
    commands = [line for block in re.findall(r"```sh\n(.*?)```", walk, re.DOTALL) for line in block.splitlines()]
    said = [run(line, shell=True, **inside) for line in commands if line.startswith(("healthpipe", "pytest", "rm"))]
    assert "3 passed" in said[-1]
    (table,) = re.findall(r"```text\n(.*?)```", walk, re.DOTALL)
    assert table in said
    files = "".join(path.read_text() for path in project.rglob("*.py"))
    assert all(block in files for block in re.findall(r"```python\n(.*?)```", walk, re.DOTALL))
    assert run([sys.executable, "-c", IN_A_TEAMS_PROJECT], **inside).endswith("['Hilltop']\n")
    # Dagster finds the definitions in a file by itself, as `dagster dev` does, and refuses a file that has two.
    assert "villages_to_visit" in run(
        [sys.executable, "-m", "dagster", "asset", "list", "-f", "definitions.py"], **inside
    )


def test_the_hospital(bench):
    bench.root = shutil.copytree(ROOT / "examples" / "hospital", bench.root / "hospital")
    bench.home, whole = Home(bench.root), (ROOT / "docs" / "guides" / "own-source.md").read_text()
    page = whole[whole.index("## Related tables") : whole.index("## Change a rule")]
    said = [bench.cli(*shlex.split(line)).stdout for line in re.findall(r"(?m)^healthpipe (.*)", page)]
    assert re.findall(r"```text\n(.*?)```", page, re.DOTALL) == [said[2]]
    assert bench.column("SELECT _row FROM wards_quarantine.diagnoses") == [5]
    assert bench.sql("SELECT hadm_id, days FROM wards_failing.admissions_usual_stay") == [("H2", 120)]
    *declared, program = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert all(block.strip() in (bench.root / "sources" / "wards.py").read_text() for block in declared)
    subprocess.run(
        [sys.executable, "-c", program], cwd=bench.root, env=os.environ | {"PYTHONPATH": "sources"}, check=True
    )

    bench.settings("[wards]\nmost_days = 90")
    assert f"$ healthpipe try wards\n{bench.cli('try', 'wards').stdout}```" in whole
