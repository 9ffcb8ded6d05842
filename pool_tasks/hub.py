"""Finds the files of a dataset's split, on the Hugging Face Hub or in a folder."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

_SUFFIXES = (".parquet", ".jsonl", ".jsonl.gz", ".ndjson", ".json", ".json.gz", ".arrow", ".csv")
"""Of a dataset in several formats, the first is read."""
_NOT_ROWS = {"dataset_info.json", "dataset_infos.json", "config.json"}
_SHARD = re.compile(r"(.+)-\d{5}-of-(\d{5})\b.*")
_SPLIT_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}


class NoSuchSplit(Exception):
    pass


def download(name: str, split: str) -> list[Path]:
    """From the newest revision, or if the Hub cannot be reached, from the library's cache."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        """Only on a terminal, since a server's log is JSON, and only for a real download."""

        def __init__(self, *args: Any, **options: Any) -> None:
            base: Any = super()
            base.__init__(*args, **options | {"disable": None, "delay": 2})

    def fetch(wanted: list[str], revision: str | None = None) -> str:
        return snapshot_download(
            name, repo_type="dataset", revision=revision, allow_patterns=wanted, tqdm_class=Bar
        )

    folder = Path(fetch(["README.md"]))
    if declared := _declared(folder):
        wanted = [each.replace("**/", "*") for each in declared[_choose(declared, split)]]
    else:
        wanted = [f"*{suffix}" for suffix in _SUFFIXES]
    fetch(wanted, revision=folder.name)
    return files_of(folder, split)


def files_of(folder: Path, split: str) -> list[Path]:
    """For the Hub's layout, and that of `save_to_disk`."""
    if (saved := folder / "dataset_dict.json").exists():
        folder /= _choose(json.loads(saved.read_bytes())["splits"], split)
    if (state := folder / "state.json").exists():
        return [folder / each["filename"] for each in json.loads(state.read_bytes())["_data_files"]]
    if declared := _declared(folder):
        files = _data_files(folder, declared[_choose(declared, split)])
    else:
        splits = defaultdict(list)
        for path in _data_files(folder, ["**"]):
            splits[_split_in(path.relative_to(folder))].append(path)
        unnamed = splits.pop("", [])
        files = splits[_choose(splits, split)] if splits else unnamed
        if unnamed and not splits:
            _choose(["train"], split)
    if not files:
        raise ValueError("it has no Parquet, JSON, Arrow or CSV file of rows")
    promised = max(int(shard[2]) if (shard := _SHARD.match(path.name)) else 0 for path in files)
    if len(files) < promised:  # As after a download that was cut short.
        raise ValueError(f"only {len(files)} of its {promised} files are there")
    return files


def _choose(splits: Collection[str], split: str) -> str:
    split = split or (next(iter(splits)) if len(splits) == 1 else "test")
    if split not in splits:
        raise NoSuchSplit(split, ", ".join(splits))
    return split


def _declared(folder: Path) -> dict[str, list[str]]:
    """The patterns of each split, where the dataset's card gives them."""
    if not (card := folder / "README.md").exists():
        return {}
    from huggingface_hub.repocard import metadata_load

    if not (configs := (metadata_load(card) or {}).get("configs")):
        return {}
    usual = [each for each in configs if each.get("default") or each["config_name"] == "default"]
    if not usual and len(configs) > 1:
        names = ", ".join(str(each["config_name"]) for each in configs)
        raise ValueError(f"none of its subsets ({names}) is the default: give one's files instead")
    config = (usual or configs)[0]
    splits = defaultdict(list)
    for entry in _listed(config.get("data_files") or ["**"] * ("data_dir" in config)):
        named = entry if isinstance(entry, dict) else {"split": "train", "path": entry}
        for pattern in _listed(named["path"]):
            path = Path(config.get("data_dir") or "", pattern)
            if path.is_absolute() or ".." in path.parts:
                raise ValueError(f"its README.md names files outside it: {path}")
            splits[str(named["split"])].append(str(path))
    return splits


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _data_files(folder: Path, patterns: list[str]) -> list[Path]:
    found = {
        path
        for pattern in patterns
        for path in folder.glob(re.sub(r"\*\*(?!/)", "**/*", pattern))
        if path.name not in _NOT_ROWS and "/." not in f"/{path.relative_to(folder)}"
    }
    by_format = (sorted(path for path in found if path.name.endswith(end)) for end in _SUFFIXES)
    return next(filter(None, by_format), [])


def _split_in(path: Path) -> str:
    if path.parent.name == "data" and (shard := _SHARD.match(path.name)):
        return shard[1]
    words = set(re.split(r"[^a-z]+", str(path)))
    return next((name for name, said in _SPLIT_WORDS.items() if words & {*said.split("|")}), "")
