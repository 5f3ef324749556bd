"""The problems that lead a page, with those of one kind together."""

from collections import defaultdict
from typing import NamedTuple

from pipeline.assessment import Assessment
from pipeline.messages import first_of
from pipeline.model.facts.problems import Problem, Severity

SENTENCES_PER_POINT = 8
RULES_NAMED = 4
_LEADING_NOTES = ("waiting", "undone", "upstream_undone", "change")


class Point(NamedTuple):
    code: str
    sentences: list[str]
    cause: str
    fix: str


def points_of(assessment: Assessment, to_a_steward: bool) -> list[Point]:
    leading = [p for p in assessment.problems if p.severity >= Severity.WARNING or p.code in _LEADING_NOTES]
    rules = sorted((p for p in leading if p.code == "rule"), key=lambda rule: -rule.figures["removed"])[:RULES_NAMED]
    alike: dict[tuple[str, str, str], list[Problem]] = defaultdict(list)
    for problem in sorted(
        leading, key=lambda problem: (problem.code != "urgent", -problem.severity, problem.code == "change")
    ):
        if problem.code != "rule" or problem in rules:
            alike[problem.code, problem.cause, problem.fix].append(problem)
    return [
        Point(code, first_of([p.said(to_a_steward=to_a_steward) for p in problems], SENTENCES_PER_POINT), cause, fix)
        for (code, cause, fix), problems in alike.items()
    ]
