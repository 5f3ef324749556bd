"""Text, links and commands, as Dagster shows them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote

import dagster as dg
import yaml

from pipeline.assessment import Assessment
from pipeline.assessment.actions import arguments_for, batch_address, words_for
from pipeline.model.facts.problems import Action
from pipeline.model.privacy.rewording import Value
from pipeline.model.settings.resolving import Settings
from pipeline.shell import command
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch
from pipeline.store.lake.hidden_names import Hide, hiding, masked

Metadata = dict[str, Any]


def as_markdown(text: str) -> str:
    """Dagster renders descriptions as Markdown. Metadata text and table cells it leaves alone."""
    return re.sub(r"([\\`*_{}\[\]<>#|!~&:@])", r"\\\1", text)


def in_order(metadata: Metadata) -> Metadata:
    """Dagster sorts the labels, so they are numbered."""
    width = len(str(len(metadata)))
    return {f"{number:0{width}}. {label}": value for number, (label, value) in enumerate(metadata.items(), 1)}


def as_table(records: Sequence[Metadata]) -> dg.TableMetadataValue:
    columns = dict.fromkeys(column for record in records for column in record)  # Dagster wants the same in each.
    rows = [dg.TableRecord({column: record.get(column) for column in columns}) for record in records]
    return dg.MetadataValue.table(rows, dg.TableSchema([dg.TableColumn(column) for column in columns]))


def sql_command(home: Home, sql: str, *options: str) -> str:
    # Double quotes read better around SQL, and the names in it need no escaping.
    return f'{command("sql", *options, "--home", home.root)} "{sql}"'


@dataclass(frozen=True)
class Links:
    """What a person can open or paste, about one batch."""

    home: Home
    settings: Settings
    batch: Batch

    @cached_property
    def _hide(self) -> Hide:
        return hiding(self.home, self.batch.source, self.batch)

    def masked(self, value: Value) -> Value:
        """Without the names of files and sheets that could be people's."""
        return masked(value, self._hide)

    @property
    def reports(self) -> Metadata:
        """A browser will not follow a link from a web page to a file, so the console serves the report too."""
        page = self.settings.console_url.rstrip("/") + batch_address(self.batch.source, self.batch.name)
        file = self.home.reports(self.batch.source, self.batch.name) / "report.html"
        found: Metadata = {"report": dg.MetadataValue.path(file), "report in the console": dg.MetadataValue.url(page)}
        if self.batch.hidden_names:
            found["name the numbered files"] = command(
                "files", self.batch.source, self.batch.name, "--home", self.home.root
            )
        return found

    def actions(self, assessment: Assessment, actions: Iterable[Action]) -> Metadata:
        """Each one's command, under a label that names the Dagster job which does the same, and that job's form."""
        found: Metadata = {}
        for action in actions:
            label, job = (words_for(action, self.batch, part) for part in ("label", "job"))
            found[f"{label} (job {job})" if job else label] = command(*arguments_for(action, assessment, self.home))
            if job and action is not Action.RERUN:
                found[f"open {job}, filled in"] = self._launchpad(job, assessment)
        return found

    def check(self, key: dg.AssetCheckKey) -> dg.MetadataValue[Any]:
        return self._page(f"/assets/{'/'.join(key.asset_key.path)}?view=checks&checkDetail={key.name}")

    def runs(self) -> dg.MetadataValue[Any]:
        return self._page(f"/runs?q[0]={quote(f'tag:dagster/partition={self.batch.name}', safe='')}&view=runs")

    def query(self, sql: str) -> str:
        return sql_command(self.home, sql, "--batch", self.batch.name)

    def _launchpad(self, job: str, assessment: Assessment) -> dg.MetadataValue[Any]:
        undo = assessment.undone_by
        subject = {"decision_id": undo.id} if undo else {"source": self.batch.source, "batch": self.batch.name}
        form = yaml.safe_dump({"ops": {f"decide_{job}": {"config": {**subject, "who": "", "why": ""}}}})
        # Dagster finds the job's location itself, which in a team's own project has a name of theirs.
        return self._page(f"/guess/{job}/playground/setup?config={quote(form, safe='')}")

    def _page(self, path: str) -> dg.MetadataValue[Any]:
        """Without a host it works on any port, so one is added only where the settings give it."""
        is_given = self.settings.ui_url != Settings.model_fields["ui_url"].default
        return dg.MetadataValue.url(self.settings.ui_url.rstrip("/") + path if is_given else path)
