"""Which names of files, sheets and batches cannot be a person's, by their words alone."""

import re
from collections.abc import Collection, Iterable
from itertools import combinations, pairwise

from pipeline.model.declaration.source import Source

_USUAL = """
    csv tsv psv txt xlsx xlsm xls ods json jsonl ndjson parquet zip sav dta sas bdat bcat xpt pdf doc docx xml tar rar
    all and annual backup batch book bulk bundle copy corrected daily data delivery delta demo dictionary download
    erased error errors export exports extract feedback fhir file files final flagged folder form full guide import
    inbox instructions list load log main manifest mended month monthly new night nightly notes old output page part
    quarter read readme register registry report results sample sheet summary table template test total update
    upload version week weekly year yearly
    demographics diagnoses drugs events lab labs patients people signals visits vitals
    january february march april may june july august september october november december
    jan feb mar apr jun jul aug sep sept oct nov dec
    patient encounter condition observation procedure medication request statement operation outcome practitioner
    organization location immunization allergy intolerance diagnostic document reference
"""
USUAL_WORDS = frozenset(_USUAL.split())
_AN_ID = re.compile(r"(?<!\d)(?!(?:19|20)\d\d[01]\d[0-3]\d(?:\d{4}|\d{6})?(?!\d))\d{7,}|\d{3}-\d{2}-\d{4}")


def words_of(name: str) -> list[str]:
    """Splits a name into its words. MaryBanda is two."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def known_words(names: Iterable[str]) -> set[str]:
    return {word.lower() for name in names for word in words_of(name)}


def vocabulary_of(source: Source) -> set[str]:
    tables = (name for table in source.tables for name in (table.name, *table.files, *table.sheets))
    return known_words([source.name, *tables, *(derived.name for derived in source.derived)])


def strange_words(name: str, known: Collection[str]) -> list[str]:
    """A word of two letters in another script may be a whole name."""
    words = (word for word in words_of(name) if len(word) > 2 or not word.isascii())
    return [word for word in words if word.lower() not in USUAL_WORDS and word.lower() not in known]


def is_plain(name: str, known: Collection[str]) -> bool:
    return not strange_words(name, known) and not _AN_ID.search(name)


def pairs_in(text: str, *, adjacent: bool = True) -> set[str]:
    """Two of its words, in either order. A file has a person's name if one of its pairs is among those of the name."""
    words = [word for word in re.findall(r"[^\W_]+", re.sub("['\\u2019]", "", text.lower())) if not word.isdigit()]
    return {" ".join(sorted(pair)) for pair in (pairwise(words) if adjacent else combinations(words[:8], 2))}
