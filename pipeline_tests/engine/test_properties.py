"""Generated tables and rule sets, against a slow and obvious reading of the rules."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import Code, Correct, Exclude, Integer, Quarantine, References, Review, Source, Table, Unique, Warn
from pipeline_tests.kit import Bench, contents, ledger

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]

COMPARISONS = {"<": operator.lt, "=": operator.eq, ">=": operator.ge}
ROW_RULES = {"quarantine": Quarantine, "exclude": Exclude, "warn": Warn, "review": Review}
PARENTS = ("p", "q")

cells = st.sampled_from(["0", "1", "2", "3", " 2", "", "NA", "x"])
lines = st.tuples(st.sampled_from([*PARENTS, "stray", ""]), cells, cells) | st.sampled_from([("cut",), ()])
conditions = st.tuples(st.sampled_from("ab"), st.sampled_from(list(COMPARISONS)), st.integers(0, 3))
rule_sets = st.lists(
    st.tuples(st.sampled_from(list(ROW_RULES)), conditions)
    | st.tuples(st.just("correct"), conditions, st.integers(0, 3))
    | st.tuples(st.just("unique"), st.sampled_from(["a", "b", "ab"]), st.sampled_from(["first", "last", "none"]))
    | st.tuples(st.just("references"), st.booleans()),
    max_size=5,
)


def declared(id, kind, detail, more=None):
    if kind == "unique":
        return Unique(id, list(detail), keep=more)
    if kind == "references":
        return References(id, "parent", to="parents", allow_blank=detail)
    when = " ".join(map(str, detail))
    return Correct(id, when, set={detail[0]: str(more)}) if kind == "correct" else ROW_RULES[kind](id, when)


def by_hand(rules, lines):
    """Each row's place, with its values if it is kept and otherwise every rule that removes it."""
    rows, removed = {}, {}
    for number, line in enumerate(lines, 2):
        if not "".join(line).strip():
            continue
        if len(line) != 3:
            removed[number] = {"malformed_row": "quarantine"}
            continue
        texts = dict(zip("ab", line[1:], strict=True))
        row = {column: int(text) if text.strip().isdigit() else None for column, text in texts.items()}
        hits = {"invalid_value": "quarantine"} if "x" in line else {}
        for id, (kind, detail, *more) in rules.items():
            if kind == "references" and line[0] not in PARENTS and not (detail and line[0] == ""):
                hits[id] = "quarantine"
            elif kind in (*ROW_RULES, "correct") and row[detail[0]] is not None:
                fires = COMPARISONS[detail[1]](row[detail[0]], detail[2])
                if fires and kind == "correct":
                    row[detail[0]] = more[0]
                elif fires and kind in ("quarantine", "exclude"):
                    hits[id] = kind
        (removed if hits else rows)[number] = hits or row
    for id, (kind, columns, *keep) in rules.items():
        groups = {}
        for number, row in rows.items() if kind == "unique" else ():
            groups.setdefault(tuple(row[column] for column in columns), []).append(number)
        for key, numbers in groups.items():
            spared = {"first": numbers[:1], "last": numbers[-1:], "none": []}[keep[0]]
            for number in set(numbers) - set(spared) if len(numbers) > 1 and None not in key else ():
                removed[number] = {id: "quarantine"}
                del rows[number]
    return {number: (row["a"], row["b"]) for number, row in rows.items()}, removed


def check(tmp_path_factory, rules, lines):
    lines = [*lines, ("p", "0", "0")]  # Or the last line could happen to look like a total.
    rules = {f"r{position}": rule for position, rule in enumerate(rules)}
    columns = [Code("parent"), Integer("a"), Integer("b")]
    table = Table("rows", columns=columns, rules=[declared(id, *rule) for id, rule in rules.items()])
    source = Source("s", tables=[Table("parents", key=["id"], columns=[Code("id")]), table], hold_above=1)
    bench = Bench(tmp_path_factory.mktemp("property"))
    text = "".join(",".join(line) + "\n" for line in [("parent", "a", "b"), *lines])
    outcome = bench.run(source, parents="id\np\nq", rows=text.encode())
    kept, removed = by_hand(rules, lines)

    assert outcome["status"] == "published"
    assert {row: (a, b) for row, a, b in bench.sql("SELECT _row, a, b FROM s_clean.rows")} == kept
    places = ["quarantine", *["excluded"] * any(rule[0] == "exclude" for rule in rules.values())]
    elsewhere = [(*row, place[:7]) for place in places for row in bench.sql(f"SELECT _row, _rule FROM s_{place}.rows")]
    assert sorted(row for row, _, _ in elsewhere) == sorted(removed)
    for row, reason, place in elsewhere:
        assert removed[row][reason][:7] == place
        assert reason in ("invalid_value", next((id for id in removed[row] if id in rules), "malformed_row"))
    assert ledger(outcome)["rows"][:2] == (len(kept) + len(removed), len(kept))

    steps = bench.home.batch_folder("s", "b1") / "steps"
    before = contents(steps), (bench.home.lake / "s" / "published.json").read_bytes()
    assert bench.run(source, bench.root / "deliveries" / "b1")["steps_run"] == []
    assert (contents(steps), (bench.home.lake / "s" / "published.json").read_bytes()) == before


@pytest.mark.parametrize("examples", [40, pytest.param(600, marks=pytest.mark.long)])
def test_each_row_lands_once_where_the_rules_say_and_a_rerun_changes_nothing(tmp_path_factory, examples):
    @settings(max_examples=examples)
    @given(rule_sets, st.lists(lines, min_size=3, max_size=14))
    def holds(rules, lines):
        check(tmp_path_factory, rules, lines)

    holds()
