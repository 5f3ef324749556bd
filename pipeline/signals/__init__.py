"""The functions that a team's own `load.py` calls. Its folder is the code folder; `workdir` is a healthpipe home."""

from pipeline.signals.fetchers import big_files_fetcher, files_fetcher, list_directory_files
from pipeline.signals.steps import create_train_signal, finish_prepare_load, prepare_dicts, prepare_final_signals

__all__ = [
    "big_files_fetcher",
    "create_train_signal",
    "files_fetcher",
    "finish_prepare_load",
    "list_directory_files",
    "prepare_dicts",
    "prepare_final_signals",
]
