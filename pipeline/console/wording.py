"""Rewords a message for a reader who has no terminal, and no use for settings or the server's folders."""

import re

ASK = "whoever runs healthpipe can put this right"
INSTEAD_OF_A_SETTING = {
    "date_order": "write the dates as 2026-01-31, and upload the file again",
    "swapped_dates": "check that day and month are the right way round",
    "two_digit_years_from": "write each year in full, and upload the file again",
    "decimal_mark": "write the numbers without marks between the thousands, and upload the file again",
    "encoding": "save it as an Excel workbook, and upload that",
    "title_rows": "delete the rows above the header, and upload the file again",
    "aliases": "give the column the header that the template has, and upload the file again",
    ".sheet": "keep only the sheet with the data, and upload the file again",
    ".file": "name each file after its table, and upload them together",
    "mode=append": "or ask whoever runs healthpipe to append them",
    "healthpipe review": "Reviews lists those that are open",
    "healthpipe decisions": "Decisions lists them",
}
_FOR_AN_ENGINEER = re.compile(r"`|(?<!\S)--[a-z]|\bthe setting\b|\b[Ss]et \w+[_.]\w|\bset encoding")
_FOLDERS = re.compile(r"(?<![^\s('])/(?:[^/\s]+/)+")


def for_the_page(message: str, home: str = "") -> str:
    message = _FOLDERS.sub("", message.replace(home, "/home") if home else message)
    return "".join(map(_clause, re.split(r"((?<=[.;?]) )", message)))


def _clause(clause: str) -> str:
    if not _FOR_AN_ENGINEER.search(clause):
        return clause
    instead = next((words for setting, words in INSTEAD_OF_A_SETTING.items() if setting in clause), ASK)
    ending = clause[-1] if clause[-1] in ".;" else ""
    return (instead[0].upper() + instead[1:] if clause[0].isupper() else instead) + ending
