"""What every command does first: it finishes whatever an upgrade or a kill has left to do."""

import sys
from contextlib import suppress
from pathlib import Path

from pipeline.cli.display import progress
from pipeline.errors import HealthpipeError
from pipeline.store.disk.home import OUTDATED, Home
from pipeline.store.disk.scratch import clear_scratch_folders


def open_home(given: Path | None) -> Home:
    home = Home.locate(given)
    clear_scratch_folders(home)
    if (home.root / "reports" / OUTDATED).exists():
        from pipeline.report.upgrading import rewrite_reports

        with suppress(HealthpipeError, OSError), progress("writing the reports again", logged=False) as say:
            print(rewrite_reports(home, say) or "", file=sys.stderr)
    if home.journal.exists():
        from pipeline.erasure import finish_erasing

        try:
            with progress("finishing an erasure", logged=False) as say:
                receipt = finish_erasing(home, say)
            if receipt:
                print(
                    f"Finished erasure {receipt.erasure}; its receipt is in {home.root / 'erasures'}.", file=sys.stderr
                )
        except (HealthpipeError, OSError) as error:
            print(f"An erasure is unfinished, and each command will try it again: {error}", file=sys.stderr)
    return home
