"""`audit.senders`, the check on senders, and the report's ranking. Counts are worked out by hand from each delivery."""

from datetime import date

import pytest

from pipeline.deciding.batches import undo_batch
from pipeline.deciding.recording import Signature
from pipeline_tests.kit import write_files
from pipeline_tests.orchestration.operator import Dagster

pytestmark = pytest.mark.slow

SOURCE = """
    visits = Table("visits", key=["id"], sender={sender!r}, files=["*"], columns=[
        Text("id", required=True), Text("clinic", optional=True),
        Date("day", if_invalid="quarantine"), Number("kg"),
    ], rules=[Warn("heavy", "kg > 300", column="kg")])
    source = Source("own", mode={mode!r}, tables=[visits], hold_above=1)
"""
HEADER = "id,clinic,day,kg\n"
COUNTS = "SELECT sender, rows_in, kept, quarantined, warned, new, still_open, fixed FROM audit.senders"


def declare(bench, sender="clinic", mode="snapshot"):
    return bench.declare(SOURCE.format(sender=sender, mode=mode))


def month(bench, source, number, rows):
    return bench.run(source, batch=f"m{number}", as_of=date(2026, number, 1), visits=HEADER + rows)


def sized(number, **counts):
    return "".join(f"{number}{clinic}{at},{clinic},,\n" for clinic, rows in counts.items() for at in range(rows))


def test_findings_are_new_open_or_fixed_and_a_silent_sender_has_a_row(bench):
    source = declare(bench)
    bench.settings('[own.tables.visits]\nsenders = ["Ford", "Hill", "Lake"]')
    month(bench, source, 1, "1,Hill,never,\n2,Hill,,900\n3,Hill,,\n4,Lake,soon,\n")
    assert bench.sql("SELECT row_number, sender FROM audit.findings ORDER BY 1") == [
        (2, "Hill"),
        (3, "Hill"),
        (5, "Lake"),
    ]
    month(bench, source, 2, "3,Hill,later,\n2,Hill,,900\n1,Hill,2026-01-01,\n")
    assert bench.sql(f"{COUNTS} ORDER BY batch, sender") == [
        ("Ford", 0, 0, 0, 0, 0, 0, 0),
        ("Hill", 3, 2, 1, 1, 2, 0, 0),
        ("Lake", 1, 0, 1, 0, 1, 0, 0),
        ("Ford", 0, 0, 0, 0, 0, 0, 0),
        ("Hill", 3, 2, 1, 1, 1, 1, 1),
        ("Lake", 0, 0, 0, 0, 0, 0, 0),  # Its row is gone from the snapshot, so it is neither open nor fixed.
    ]
    month(bench, source, 3, "1,Hill,,\n2,Hill,,\n3,Hill,,\n")
    undo_batch(bench.home, "own", "m2", Signature())
    assert bench.sql(f"{COUNTS} WHERE batch = 'm3' AND sender = 'Hill'") == [("Hill", 3, 3, 0, 0, 0, 0, 2)]


@pytest.mark.parametrize("mode", ["append", "merge"])
def test_where_batches_add_up_a_finding_is_fixed_only_when_its_record_comes_again(bench, mode):
    source = declare(bench, mode=mode)
    month(bench, source, 1, "1,Hill,never,\n2,Hill,soon,\n3,Hill,,\n")
    month(bench, source, 2, "1,Hill,2026-01-01,\n4,Hill,,\n")
    assert bench.sql(f"{COUNTS} WHERE batch = 'm2'") == [("Hill", 2, 2, 0, 0, 0, 1, 1)]


def test_a_file_is_one_sender_whatever_its_format(bench):
    source = declare(bench, sender="_file")
    folder = write_files(bench.root / "jan", Hill=HEADER + "1,,,\n2,,,,too,many\n", Lake=HEADER + "3,,,\n")
    (folder / "Lake.csv").rename(folder / "Lake.txt")
    bench.run(source, folder)
    assert bench.sql("SELECT sender, rows_in, quarantined FROM audit.senders ORDER BY 1") == [
        ("Hill", 2, 1),
        ("Lake", 1, 0),
    ]


def test_the_check_warns_of_silence_and_of_an_outlier_and_then_recovers(bench):
    source = declare(bench, mode="append")
    for number, rows in enumerate((100, 104, 97), 1):
        month(bench, source, number, sized(number, Hill=rows, Lake=rows, Ford=rows, Mill=rows))
    with Dagster(bench, source) as dagster:

        def run(name, rows):
            bench.register(source, write_files(bench.root / name, visits=HEADER + rows))
            assert dagster.run(name).success
            return dagster.said("visits senders")

        said = run("m4", sized(4, Hill=110, Ford=20, Mill=270))
        assert dagster.colours() == {"visits senders": "amber"}
        report = (bench.home.root / "reports/own/m4/report.html").read_text()
        for sentence in ("Lake sent nothing, against about 100 rows", "Ford sent 20 rows", "Mill sent 270 rows"):
            assert sentence in str(said) and sentence in report
        assert "Hill sent" not in str(said)
        assert run("m5", sized(5, Hill=99, Lake=99, Ford=99, Mill=99)).passed


def test_the_report_ranks_senders_and_masks_a_name_typed_in_their_column(bench):
    source = declare(bench)
    bench.settings('[own.tables.visits]\nsenders = ["Hill", "Lake"]')
    month(bench, source, 1, sized(1, Hill=19, Lake=9) + "a,Hill,never,\nb,Lake,never,\nc,Ada Lovelace,,\n")
    report = (bench.home.root / "reports/own/m1/report.html").read_text()
    ranking = report[report.index('id="senders"') :]
    assert ranking.index("Lake") < ranking.index("Hill")
    assert "Lovelace" not in report
