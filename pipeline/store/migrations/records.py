"""The JSON records of formats 1 and 2. Each function takes one as it is stored, and returns it in format 3."""

import json
import re
from pathlib import Path
from typing import Any

from pipeline.model.facts.files import hashes_by_file
from pipeline.model.facts.problems import Severity
from pipeline.model.facts.steps import COUNTS
from pipeline.model.privacy.plain_names import known_words
from pipeline.store.disk.files import now
from pipeline.store.lake.hidden_names import names_to_hide

Stored = dict[str, Any]


def manifest(stored: Stored, path: Path) -> Stored:
    facts, (kind, _, table) = stored["facts"], stored["step"].partition(".")
    if kind == "judge":
        if "parts" not in (line := facts["ledger"]):
            line["parts"] = _only_part(line, _reading_of(stored, path, table))
        for rule in facts["rules"].values():
            if "held" not in rule:
                rule["held"] = min(rule["removed"], rule["actions"].get("quarantine", 0))
                rule.setdefault("parts", [])
                # Format 1 did not mask its samples.
                rule["samples"] = [
                    each | {"cells": each["cells"] if "masked" in rule else {}} for each in rule["samples"]
                ]
    elif facts and "copies" in facts:
        facts["copies"] = {
            table: [names] if isinstance(names, str) else names for table, names in facts["copies"].items()
        }
    return stored


def batch(stored: Stored, path: Path) -> Stored:
    """Sentences that were stored are quoted as they stand."""
    if "problems" in stored:
        return stored
    holds = {hold["sentence"]: _hold(hold) for hold in stored.pop("holds", ())}
    is_held = stored["state"] in ("held", "drill") and not holds
    stored["problems"] = [
        holds.get(each) or (_hold(each) if is_held else _fault(each)) for each in stored.pop("why", ())
    ]
    stored["changes"] = [_quoting("change", each, severity=Severity.NOTE) for each in stored.get("changes", ())]
    mended = any(line.get("mended") for line in _ledger_of(stored, path.parent))
    return stored | {"mended": mended, "hidden_names": _hidden_names(stored, path.parent)}


def _hidden_names(stored: Stored, folder: Path) -> dict[str, str]:
    """Nobody counted the people in each file, so only a plain name or a sender's is shown."""
    read, senders = list[Any](), set[str]()
    for step, fingerprint in stored.get("steps", {}).items():
        if facts := _stored_in(folder / "steps" / f"{step}@{fingerprint}" / "manifest.json", {}).get("facts"):
            read += [facts] if step.startswith("read.") else []
            senders.update(facts.get("senders", ()) if step.startswith("judge.") else ())
    files = [name for file in stored.get("files", {}).values() for name in hashes_by_file(file)]
    known = known_words([stored["source"], *stored.get("steps", ())])
    hidden = names_to_hide(stored["name"], files, read, known)
    return {name: label for name, label in hidden.items() if senders.isdisjoint((name, name.rpartition(".")[0]))}


def editions(stored: list[Stored], path: Path) -> list[Stored]:
    def upgraded(edition: Stored) -> Stored:
        if "mended" in edition:
            return edition
        lines = {line["table"]: line for line in _ledger_of(edition, path.parent / "batches" / edition["batch"])}
        return edition | {
            "mended": any(line.get("mended") for line in edition["ledger"]),
            "ledger": [{"parts": lines.get(line["table"], {}).get("parts", [])} | line for line in edition["ledger"]],
            "accepted_despite": list(map(_hold, edition.get("accepted_despite", ()))),
            "tolerated": list(map(_hold, edition.get("tolerated", ()))),
            "displaced": edition.get("displaced") and upgraded(edition["displaced"]),
        }

    return list(map(upgraded, stored))


def sink(stored: Stored | str, path: Path) -> Stored:
    return {"state": stored} if isinstance(stored, str) else stored


def _stored_in(path: Path, if_lost: Any) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else if_lost


def _ledger_of(stored: Stored, folder: Path) -> list[Stored]:
    judged = (f"{step}@{mark}" for step, mark in stored["steps"].items() if step.startswith("judge."))
    manifests = (_stored_in(folder / "steps" / name / "manifest.json", None) for name in judged)
    return [manifest["facts"]["ledger"] for manifest in manifests if manifest]


def _reading_of(judged: Stored, path: Path, table: str) -> Stored | None:
    """Returns the facts of the step that a judging step was made from, by any record that names both."""
    folder = path.parents[2]
    runs = [*_stored_in(folder.parents[1] / "published.json", []), _stored_in(folder / "batch.json", {"steps": {}})]
    for steps in (run["steps"] for run in runs if run["steps"].get(judged["step"]) == judged["fingerprint"]):
        read = folder / "steps" / f"read.{table}@{steps[f'read.{table}']}" / "manifest.json"
        if facts := _stored_in(read, {}).get("facts"):
            return dict(facts)
    return None


def _only_part(line: Stored, read: Stored | None) -> list[Stored]:
    """Format 1 has one part per table, and no line for it."""
    if not read or not read["file"]:
        return []
    return [{"file": read["file"], "sheet": read.get("sheet") or None} | {count: line[count] for count in COUNTS}]


def _quoting(code: str, sentence: str, **more: object) -> Stored:
    return {"code": code, "figures": {"words": sentence}, **more}


def _hold(stored: Stored | str) -> Stored:
    if isinstance(stored, dict) and stored["kind"] != "contract":
        return _quoting(stored["kind"], stored["sentence"], table=stored["table"], rule=stored.get("rule"))
    stored = stored if isinstance(stored, str) else str(stored["sentence"])
    if broken := re.match(r"(\w+\.(\w+)) breaks its contract", stored):
        return {"code": "contract", "table": broken[2], "figures": {"words": stored, "output": broken[1]}}
    if shrunk := re.match(r"The snapshot of (\w+) keeps ", stored):
        return _quoting("shrunk", stored, table=shrunk[1])
    if over := re.match(r"[\d,]+ of [\d,]+ rows of (\w+) are quarantined ", stored):
        return _quoting("threshold", stored, table=over[1])
    if unbalanced := re.match(r"The ledger of (\w+) does not add up", stored):
        return _quoting("ledger", stored, table=unbalanced[1])
    return _quoting("test", stored)


def _fault(sentence: str) -> Stored:
    if failed := re.match(r"Sink '(\w+)' failed", sentence):
        return {"code": "sink", "figures": {"words": sentence, "sink": failed[1], "at": now()}}
    if sentence.startswith("It was made from batch "):
        return _quoting("upstream_undone", sentence, severity=Severity.NOTE)
    return _quoting("failed", sentence)
