import json
from datetime import date

from pipeline.batches.arrival.requests import Request
from pipeline.deciding.recording import Signature
from pipeline.running.deliveries import name_and_check
from pipeline.sources.beneficiaries import source
from pipeline_tests.kit import Bench, write_workbook

OFFICER = Signature("officer", "a test")
HEADER = ["First Name", "LAST_NAME", "dob", "National Identification"]
SCHEMA = {"properties": {"national_id": {"type": "string", "title": "National Identification", "uniqueness": True}}}
BORN = date(1980, 3, 2)


def person(name, national_id, born=BORN):
    return [name, "Tester", born, national_id]


class Office(Bench):
    def __init__(self, root, schema=SCHEMA):
        super().__init__(root)
        self.programme("cash", schema)

    def programme(self, name, schema):
        (self.home.root / "programmes").mkdir(parents=True, exist_ok=True)
        (self.home.root / "programmes" / f"{name}.json").write_text(json.dumps(schema))

    def upload(self, name, *rows, header=HEADER, **settings):
        return self.send(write_workbook(self.root / name, [header, *rows]), **settings)

    def send(self, path, **settings):
        request = name_and_check(self.home, source, Request(path.stem, path, overrides=settings), named=False)
        return self.run(source, path, batch=request.batch, set=settings)

    def registry(self):
        if not self.sql("FROM audit.ledger"):
            return []
        return self.column("SELECT first_name FROM beneficiaries_registry.individuals ORDER BY ALL")
