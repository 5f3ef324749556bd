"""Judges a batch of reports: a sender's rows for a period are its whole report, whatever it sent before."""

from collections.abc import Iterator, Sequence

from pipeline.engine.judging.merging.merge import MergeJudge
from pipeline.messages import counted, some
from pipeline.sqltext import parquet
from pipeline.store.exchanges.fetches import Counts


class PeriodJudge(MergeJudge):
    def reads_a_file_once(self) -> bool:
        """Of a report in two files, the unchanged one would be left out, and its rows replaced by the other's."""
        return False

    def _placing_columns(self) -> Sequence[str]:
        return self.table.merged_by

    def _keep_what_the_file_lacks(self) -> None:
        """Nothing of the earlier report stays."""

    def _striking_rules(self) -> list[int]:
        """An excluded row is no report, so its date must not empty a period."""
        return []

    def _account_for(self, counts: Counts) -> Iterator[str]:
        """The batch has all of the origin's rows, so the reports that it lacks are those that the origin has lost."""
        if not (published := self.task.before.current(self.kept)):
            return
        lacking = self.db.execute(f"""
            SELECT DISTINCT _period, _sender FROM {published}
            ANTI JOIN {parquet(self.task.target("periods"))} USING (_sender, _period) ORDER BY ALL
        """).fetchall()
        if periods := list(dict.fromkeys(period for period, _ in lacking)):
            yield (
                f"The copy of {self.table.name} has {counted(len(lacking), 'report')} that the origin lacks, for "
                f"{some(periods)}. Mode periods keeps a report until it is sent again."
            )
