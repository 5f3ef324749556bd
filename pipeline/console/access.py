"""What each account may do. Every route names one `Need`, which is checked before its page or action runs."""

from collections.abc import Callable
from dataclasses import dataclass

from pipeline.console.visit import Visit
from pipeline.deciding.tasks import find_task
from pipeline.errors import UsageError
from pipeline.report import REPORT
from pipeline.sqltext import words_in
from pipeline.store.deciding.accounts import Account, Role
from pipeline.store.deciding.decisions import DecisionRow, decision_rows
from pipeline.store.exchanges.uploads import uploader_of


class Refused(UsageError):
    def __init__(self, what: str = "Your account may not do that.") -> None:
        super().__init__(f"{what} Ask whoever runs healthpipe if you need to.")


@dataclass(frozen=True)
class Need:
    role: Role | None
    every_sender: bool = False
    """It shows or moves the rows of several senders at once."""
    allows: Callable[[Visit], bool] = lambda visit: True

    def is_met_by(self, account: Account | None) -> bool:
        return not self.role or bool(
            account and account.acts_as(self.role) and not (self.every_sender and account.senders)
        )

    def check_subject(self, visit: Visit) -> None:
        if self.role and not (all(map(visit.account.sees, _sources_named(visit))) and self.allows(visit)):
            raise Refused


def _sources_named(visit: Visit) -> set[str]:
    named = {visit["source"], visit["target"].partition(": ")[0]}
    if review := visit.request.path_params.get("review"):
        named.add(find_task(visit.home, review)["source"])
    return (named | {decision["source"] for decision in _decision(visit)}) - {""}


def _decision(visit: Visit) -> list[DecisionRow]:
    wanted = visit.request.path_params.get("decision")
    return [row for row in decision_rows(visit.home) if row["decision_id"] == wanted] if wanted else []


def sees_report(account: Account) -> bool:
    """Says whether an account may see a batch's report, whose samples and figures are of every sender."""
    return not account.senders


def sees_flagged_rows(visit: Visit) -> bool:
    """Says whether an account may see all of a batch's flagged rows. A steward may, and so may whoever uploaded it."""
    account = visit.account
    is_own = account.acts_as("uploader") and uploader_of(visit.home, visit.stored_batch()) == account.name
    return DECIDE_FOR_ALL.is_met_by(account) or is_own


def sees_feedback(visit: Visit, sender: str) -> bool:
    account = visit.account
    return sender in account.senders and account.acts_as("uploader") if account.senders else sees_flagged_rows(visit)


def sees_all_feedback(account: Account, sender: str) -> bool:
    """Says whether an account may see a sender's rows from every batch, whoever uploaded it."""
    return account.acts_as("uploader") and sender in account.senders if account.senders else account.acts_as("steward")


def may_download(visit: Visit, file: str) -> bool:
    return sees_report(visit.account) if file == REPORT else sees_flagged_rows(visit)


def senders_shown(visit: Visit) -> list[str] | None:
    """Whose quarantined rows a steward sees in this batch. None is everybody's."""
    return None if sees_flagged_rows(visit) else list(visit.account.senders)


def is_own_decision(account: Account, decision: DecisionRow) -> bool:
    return account.sees(decision["source"]) and (
        not account.senders or (decision["handed_in_by"] or decision["who"]) == account.name
    )


def _is_own_row(visit: Visit) -> bool:
    if not visit.account.senders:
        return True
    with visit.batch() as view:
        table, senders = view.source.table(visit["table"]), senders_shown(visit)
        findings = view.findings(table, f"row_number = {visit.number('row')}")
        # A correction must not move the row to another sender.
        naming = {column.raw_name for column in table.file_columns if column.name in words_in(table.sender or "")}
        is_own = senders is None or any(finding.get("sender") in senders for finding in findings)
        return is_own and not naming & visit.corrections(view).keys()


ANYONE = Need(None)
DECIDE_FOR_ALL: Need = Need("steward", every_sender=True)
VIEW = Need("viewer", allows=lambda visit: not visit["identifying"] or DECIDE_FOR_ALL.is_met_by(visit.account))
FILE = Need("viewer", allows=lambda visit: may_download(visit, visit["file"]))
DELIVER = Need("uploader")
OWN_SENDER = Need("uploader", allows=lambda visit: sees_feedback(visit, visit["sender"]))
ALL_OF_A_SENDER = Need("uploader", allows=lambda visit: sees_all_feedback(visit.account, visit["sender"]))
ERASE = Need("steward", every_sender=True, allows=lambda visit: not visit.account.sources)
"""It reaches into other sources, so it is for a steward without any limit."""
DECIDE = Need("steward")
OWN_ROW = Need("steward", allows=_is_own_row)
OWN_DECISION = Need("steward", allows=lambda visit: all(is_own_decision(visit.account, d) for d in _decision(visit)))
