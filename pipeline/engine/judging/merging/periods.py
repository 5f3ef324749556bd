"""Judges a batch of reports: a sender's rows for a period are its whole report, whatever it sent before."""

from pipeline.engine.judging.merging.merge import MergeJudge


class PeriodJudge(MergeJudge):
    reads_a_file_once = False
    """Of a report in two files, the unchanged one would be left out, and its rows replaced by the other's."""

    def _keep_what_the_file_lacks(self) -> None:
        """Nothing of the earlier report stays."""

    def _striking_rules(self) -> list[int]:
        """An excluded row is no report, so its date must not empty a period."""
        return []
