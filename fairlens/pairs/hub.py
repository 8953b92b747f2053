"""Reading pairs from a dataset on the Hugging Face hub."""

from collections.abc import Iterator

import datasets
from huggingface_hub import snapshot_download

from fairlens.errors import FairLensError, first_line
from fairlens.pairs.pair import PairSet
from fairlens.pairs.records import PAIR_LAYOUT, pairs_from_records
from fairlens.storage.files import MEGABYTE
from fairlens.storage.formats import digest
from fairlens.storage.hub import hub_errors
from fairlens.storage.records import Record, TableFormat
from fairlens.storage.tables import renamed_records

_FILES = ["README.md", "*.csv", "*.tsv", "*.json", "*.jsonl", "*.parquet"]


def read_hub_dataset(name: str, *, limit: int, table_format: TableFormat) -> PairSet:
    """Read every split of every configuration, or refuse files of over `limit` bytes in all."""
    with hub_errors(name, "dataset"):
        files = snapshot_download(name, repo_type="dataset", allow_patterns=_FILES, dry_run=True)
        if sum(file.file_size or 0 for file in files) > limit:
            raise FairLensError(
                f"The dataset {name} is larger than the limit of {limit // MEGABYTE} MB. Save "
                "the pairs you need to a file."
            )
        folder = snapshot_download(name, repo_type="dataset", allow_patterns=_FILES)
    try:
        records = renamed_records(_records(folder), name, PAIR_LAYOUT.read_as(table_format))
        return pairs_from_records(records, f"hf:{name}")
    except (datasets.exceptions.DatasetsError, OSError, ValueError) as error:
        raise FairLensError(
            f"The dataset {name} cannot be read as a table ({first_line(error)}). Save its "
            "pairs to a CSV file."
        ) from error


def _records(folder: str) -> Iterator[Record]:
    # Datasets often have a configuration that gathers the others' rows.
    seen: set[str] = set()
    for configuration in datasets.get_dataset_config_names(folder):
        earlier = frozenset(seen)
        for split, rows in datasets.load_dataset(folder, configuration).items():
            for row in rows:
                if (key := digest(row)) not in earlier:
                    seen.add(key)
                    yield Record(row, f"{configuration}, {split}")
