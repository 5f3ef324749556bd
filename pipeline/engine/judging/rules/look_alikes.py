"""Probabilistic matching of people, with Splink.

The weights are fixed and not trained, so a pair scores the same in every run and in a batch of two rows.
"""

import logging
from collections.abc import Sequence
from itertools import combinations, product
from typing import Any

from pipeline.engine.judging.rules.duplicates import record_key
from pipeline.engine.task import Task
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.declared import LookAlike
from pipeline.sqltext import literal, name

# Weights are in bits: how much more often one person's records show this than two people's.
PRIOR_BITS = -14
NAME_BITS = {"same": 7, "alike": 5, "other": -3}
BIRTH_BITS = {"same": 11, "alike": 4, "other": -3}
# A household often has consecutive ids, so a near id says little.
ID_BITS = {"same": 22, "alike": 1, "other": -3}
# One capped comparison, or else living together would look like being one person.
ADDRESS_BITS = {"most": 11, "some": 8, "one": 3, "other": -2}

# A value that more records share than this, such as a placeholder, proposes no pairs.
LARGEST_BLOCK = 25

SplinkSetting = dict[str, Any]


def look_alike_pairs(task: Task, table: Table, rule: LookAlike, position: int) -> str:
    """Returns a query in the shape of the table `pairs`. The later record of each pair comes first."""
    from splink import DuckDBAPI, Linker, SettingsCreator

    fields = {"given": rule.first_name, "family": rule.last_name, "born": rule.birth_date}
    ids = {f"id_{n}": column for n, column in enumerate(rule.ids)}
    address = {f"place_{n}": column for n, column in enumerate(rule.address)}
    fields |= ids | address
    _gather_candidates(task, table, fields, list(ids), list(address))
    settings = SettingsCreator(
        link_type="dedupe_only",
        unique_id_column_name="person",
        probability_two_random_records_match=1 / (1 + 2**-PRIOR_BITS),
        comparisons=[*_comparisons(list(ids), list(address))],
        blocking_rules_to_generate_predictions=[
            {"blocking_rule": "l.blocks = r.blocks AND (l.is_new OR r.is_new)", "arrays_to_explode": ["blocks"]}
        ],
        retain_matching_columns=False,
    )
    database = DuckDBAPI(task.connection)
    linker = Linker(database.register("candidates"), settings, log_level=logging.ERROR)
    scored = linker.inference.predict(
        threshold_match_probability=task.settings.look_alike_threshold, warning_mode="never"
    )

    def listed(comparison: str, note: str = "''") -> str:
        labels = (
            f"CASE WHEN l.{field} {comparison} r.{field} THEN {literal(column)} || {note.format(field)} END"
            for field, column in fields.items()
        )
        return f"concat_ws(', ', {', '.join(labels)})"

    return f"""
        SELECT r._row, {position} AS rule, r._key AS record_key, l._key AS other_key, l._batch AS other_batch,
               l._row AS other_row, {listed("=")} AS agrees,
               {listed("<>", "if(levenshtein(l.{0}, r.{0}) <= 2, ' (slightly)', '')")} AS differs,
               round(match_probability, 4) AS confidence
        FROM {name(scored.physical_name)}
        JOIN candidates l ON l.person = least(person_l, person_r)
        JOIN candidates r ON r.person = greatest(person_l, person_r)
    """


def _gather_candidates(task: Task, table: Table, fields: dict[str, str], ids: list[str], address: list[str]) -> None:
    """Fills the table `candidates` with each person who shares a block with someone, where one of the two is new."""
    folded = ", ".join(f"{_letters_and_digits(column)} AS {field}" for field, column in fields.items())
    person = f"_batch, _row, {record_key(table)} AS _key, {folded}"
    own = ["given", "family", "born"]
    groups: list[Sequence[str]] = [
        *([field] for field in ("born", *ids)),
        *combinations(own, 2),
        *product(own, address),
    ]
    groups += combinations(address[:2], 2)
    keys = map(_block_key, groups)
    task.connection.execute(f"""
        CREATE OR REPLACE TABLE people AS
        SELECT row_number() OVER (ORDER BY is_new, _batch, _row) AS person, * FROM (
            SELECT true AS is_new, {person} FROM entering UNION ALL SELECT false, {person} FROM surviving
        );
        CREATE OR REPLACE TABLE candidates AS
        WITH keyed AS NOT MATERIALIZED (
            SELECT person, is_new, unnest([{", ".join(keys)}]) AS block FROM people
        ), shared AS (
            SELECT block FROM keyed WHERE block IN (SELECT block FROM keyed WHERE is_new)
            GROUP BY block HAVING count(DISTINCT person) BETWEEN 2 AND {LARGEST_BLOCK}
        )
        FROM people JOIN (
            SELECT person, list(DISTINCT block) AS blocks FROM keyed SEMI JOIN shared USING (block) GROUP BY person
        ) USING (person);
    """)


def _letters_and_digits(column: str) -> str:
    return rf"nullif(regexp_replace(lower(strip_accents({name(column)}::VARCHAR)), '[^\pL\pN\pM]', '', 'g'), '')"


def _block_key(fields: Sequence[str]) -> str:
    """It is made of values alone, so that it still matches when two fields were swapped."""
    return f"CASE WHEN {' || '.join(fields)} IS NOT NULL THEN hash(list_sort([{', '.join(fields)}])) END"


def _alike(a: str, b: str) -> str:
    slips = f"if(length({a}) > 5, 2, 1)"
    return f"(jaro_winkler_similarity({a}, {b}) >= 0.88 OR damerau_levenshtein({a}, {b}) <= {slips})"


def _any(conditions: list[str]) -> str:
    return " OR ".join(f"({condition})" for condition in conditions)


def _comparisons(ids: list[str], address: list[str]) -> list[SplinkSetting]:
    def of_name(own: str, other: str) -> SplinkSetting:
        same = f"{own}_l = {own}_r OR ({own}_l = {other}_r AND {other}_l IS DISTINCT FROM {other}_r)"
        swapped = f"{_alike(f'{own}_l', f'{other}_r')} AND NOT coalesce({_alike(f'{other}_l', f'{other}_r')}, false)"
        return _comparison(own, [own], NAME_BITS, [same, _any([_alike(f"{own}_l", f"{own}_r"), swapped])])

    day_for_month = "born_l = left(born_r, 4) || right(born_r, 2) || substr(born_r, 5, 2)"
    near_birth = f"damerau_levenshtein(born_l, born_r) <= 1 OR {day_for_month}"
    comparisons = [
        of_name("given", "family"),
        of_name("family", "given"),
        _comparison("born", ["born"], BIRTH_BITS, ["born_l = born_r", near_birth]),
    ]
    if ids:
        same = _any([f"{field}_l = {field}_r" for field in ids])
        near = _any([f"damerau_levenshtein({field}_l, {field}_r) <= 2" for field in ids])
        comparisons.append(_comparison("ids", ids, ID_BITS, [same, near]))
    if address:
        # Lines of an address are often typed in another order. Short numbers must be equal.
        parts = (
            _any([f"{a}_l = {a}_r", *(f"length({a}_l) > 5 AND {_alike(f'{a}_l', f'{b}_r')}" for b in address)])
            for a in address
        )
        agreeing = " + ".join(f"CAST(coalesce({part}, false) AS INTEGER)" for part in parts)
        levels = [f"{agreeing} >= {count}" for count in (3, min(2, len(address)), 1)]
        comparisons.append(_comparison("address", address, ADDRESS_BITS, levels))
    return comparisons


def _comparison(label: str, fields: list[str], bits: dict[str, int], conditions: list[str]) -> SplinkSetting:
    unknown = " AND ".join(f"({field}_l IS NULL OR {field}_r IS NULL)" for field in fields)
    levels: list[SplinkSetting] = [{"sql_condition": unknown, "is_null_level": True}]
    for condition, weight in zip([*conditions, "ELSE"], bits.values(), strict=True):
        # Only the ratio of m to u counts.
        levels.append(
            {"sql_condition": condition, "m_probability": min(1, 2.0**weight), "u_probability": min(1, 2.0**-weight)}
        )
    return {"output_column_name": label, "comparison_levels": levels}
