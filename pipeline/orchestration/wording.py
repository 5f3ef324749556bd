"""Text, links and commands, as Dagster shows them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import dagster as dg

from pipeline.model.settings import Settings
from pipeline.orchestration.keys import LOCATION
from pipeline.shell import command
from pipeline.store.batches import Batch
from pipeline.store.home import Home

Metadata = dict[str, Any]


def as_markdown(text: str) -> str:
    """Dagster renders descriptions as Markdown. Metadata text and table cells it leaves alone."""
    return re.sub(r"([\\`*_{}\[\]<>#|!~&:@])", r"\\\1", text)


def joined(sentences: Sequence[str], most: int = 20) -> str:
    distinct = [sentence.rstrip(".") + "." for sentence in dict.fromkeys(sentences) if sentence]
    return " ".join(distinct[:most]) + (f" And {len(distinct) - most} more." if len(distinct) > most else "")


def in_order(metadata: Metadata) -> Metadata:
    """Dagster sorts the labels, so they are numbered."""
    width = len(str(len(metadata)))
    return {f"{number:0{width}}. {label}": value for number, (label, value) in enumerate(metadata.items(), 1)}


@dataclass(frozen=True)
class Advice:
    """What a person can open or paste, about one batch. A label names the Dagster job that does the same."""

    home: Home
    settings: Settings
    batch: Batch

    @property
    def reports(self) -> Metadata:
        """A browser will not follow a link from a web page to a file, so the console serves the report too."""
        page = f"{self.settings.console_url.rstrip('/')}/batch/{self.batch.source}/{quote(self.batch.name, safe='')}"
        file = self.home.reports(self.batch.source, self.batch.name) / "report.html"
        return {"report": dg.MetadataValue.path(file), "report in the console": dg.MetadataValue.url(page)}

    def check(self, key: dg.AssetCheckKey) -> dg.MetadataValue[Any]:
        return self._page(f"/assets/{'/'.join(key.asset_key.path)}?view=checks&checkDetail={key.name}")

    def run(self) -> dg.MetadataValue[Any]:
        return self._page(f"/runs/{quote(self.batch.last_run)}")

    def query(self, sql: str) -> str:
        # Double quotes read better around SQL, and the names in it need no escaping.
        return f'{self._command("sql", "--batch", self.batch.name)} "{sql}"'

    def rerun(self, *more: str) -> Metadata:
        dated = ("--as-of", self.batch.as_of) if self.batch.as_of_given else ()
        return {f"run again (job {self.batch.source}_job)": self._run_as(self.batch.name, *dated, *more)}

    def as_a_new_batch(self) -> Metadata:
        return {"run it as a new batch": self._run_as(f"{self.batch.name}-{self.batch.delivery_signature[:6]}")}

    def accept(self, label: str) -> Metadata:
        return {f"{label} (job accept_batch)": self._command("accept", self.batch.source, self.batch.name)}

    def undo(self, label: str) -> Metadata:
        return {f"{label} (job undo_batch)": self._command("undo", self.batch.source, self.batch.name)}

    def launchpad(self, job: str) -> dg.MetadataValue[Any]:
        return self._page(f"/locations/{LOCATION}/jobs/{job}/playground")

    def _run_as(self, name: str, *more: str) -> str:
        settings = [word for pair in self.batch.overrides.items() for word in ("--set", "=".join(pair))]
        return self._command(
            "run", self.batch.source, self.home.root / self.batch.path, "--batch", name, *settings, *more
        )

    def _command(self, *words: object) -> str:
        return command(*words, "--home", self.home.root)

    def _page(self, path: str) -> dg.MetadataValue[Any]:
        """Without a host it works on any port, so one is added only where the settings give it."""
        is_given = self.settings.ui_url != Settings.model_fields["ui_url"].default
        return dg.MetadataValue.url(self.settings.ui_url.rstrip("/") * is_given + path)
