"""One reader for each format of table. The extension decides, and anything else is text."""

from pathlib import Path

from mcrun.errors import InputError
from mcrun.files.formats import delimited, json_table, parquet, workbook
from mcrun.files.frames import File, is_pandas
from mcrun.files.inputs import Inputs, name_of
from mcrun.files.sheet import Score, Sheet

READERS = {
    **dict.fromkeys((".xlsx", ".xlsm"), workbook.read),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), json_table.read),
    ".parquet": parquet.read,
}
UNREAD = (".xls", ".ods", ".numbers", ".gz", ".zip", ".npy", ".npz", ".pkl", ".h5", ".hdf5", ".rds")


def open_sheet(inputs: Inputs, path: File, score: Score) -> Sheet:
    """Opens a file or a frame with the reader for its format."""
    if not isinstance(path, Path) and is_pandas(path.value):
        return parquet.from_pandas(name_of(path), path.value, score)
    if not isinstance(path, Path):
        return parquet.from_frame(name_of(path), path.value.lazy(), score)
    suffix = path.suffix.lower()
    if suffix in UNREAD:
        raise InputError(f"{name_of(path)}: {suffix} files aren't read. Save it as CSV or .xlsx.")
    return READERS.get(suffix, delimited.read)(inputs, path, score)
