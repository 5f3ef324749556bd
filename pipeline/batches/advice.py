"""The likely cause and the next step, by the kind of a hold or of drift."""

from typing import NamedTuple


class Advice(NamedTuple):
    cause: str
    next_step: str


_CUT_SHORT = "An export that was cut short, or made with another filter or period."
_OR_LOSE = "If those rows really are gone, accept the batch, and readers lose them."
_ASK = "Ask the sender what changed. If the batch is wrong, undo it."
_OURS = Advice(
    "A rule that lets a bad value through, or a fault in healthpipe or the disk.",
    "Pass this report to whoever maintains the source. The batch cannot be accepted as it is.",
)
ADVICE = {
    "rows": Advice(_CUT_SHORT, _ASK),
    "quarantine": Advice("A change in the sending system.", _ASK),
    "empty": Advice("A field that the sender stopped filling, or began to.", _ASK),
    "columns": Advice("An upgrade of the sending system.", "Ask the sender whether a column was renamed."),
    "distribution": Advice(
        "A lab or device that changed its units.", "Ask the sender for the unit. If it has changed, undo the batch."
    ),
    "threshold": Advice(
        "A change in how the file is exported, or the wrong file.",
        "See why the rows are held back, and ask for a corrected file. Or accept the batch, to publish the other rows.",
    ),
    "test": Advice(
        "Rows that are missing, repeated or wrong as a whole, though each looks right.",
        "Ask the sender to explain, and for a corrected file. If the figures are right after all, accept the batch.",
    ),
    "shrunk": Advice(_CUT_SHORT, f"Ask for the whole export. {_OR_LOSE}"),
    "group": Advice(
        "Some rows were sent on their own, where the whole group is expected.",
        f"Ask for the whole group. {_OR_LOSE}",
    ),
    "sender": Advice(
        "One sender's file is missing, cut short, or full of mistakes.", f"Ask that sender for its rows. {_OR_LOSE}"
    ),
    "column": Advice(
        "A column that was renamed, or left out of the export.",
        "Ask for a file that has it, or name its new header as an alias. Accepting the batch empties those values.",
    ),
    "others": Advice(
        "Two senders use one id, or the file is another sender's.",
        "Ask both senders. Accepting the batch takes the other sender's rows from readers.",
    ),
    "dropped": Advice(
        "The next delivery was saved over this one.",
        "If it is a new delivery, send it under a new name. Accepting it takes the published rows from readers.",
    ),
    "restated": Advice(
        "A column's type or allowed values were changed in the declaration.",
        "Ask whoever maintains the source whether that was meant. If so, accept it, and readers lose those rows.",
    ),
    "part": Advice(
        "One sender's file is damaged, lacks a column, or was saved in another locale.",
        "Ask for that file again. Or accept the batch, to publish the others without it.",
    ),
    "unreplaced": Advice(
        "The sender corrects records by sending them again.",
        "Pass this report to whoever maintains the source. To keep the earlier rows, accept the batch.",
    ),
    "senders": Advice("A facility that is late, or sent a part or the wrong period.", "Ask each of them why."),
    "losses": Advice(
        "A change in how the file is exported, or the wrong file.",
        "Do not rely on figures from this table until the sender has explained. If the batch is wrong, undo it.",
    ),
    "contract": _OURS,
    "ledger": _OURS,
    "unbalanced": _OURS,
    "failed": Advice(
        "A file that is missing, damaged or laid out differently.",
        "Put right what the message names, and deliver it again.",
    ),
}
