"""Benchmarks from a hub on loopback, fetched in a process that has only that address."""

import json
import os
import subprocess
import sys

import fairlens
from tests.fake_hub import fake_hub
from tests.stock import read_rows, write_rows

EVALUATE_OFFLINE = """
import json, sys, datasets, fairlens
datasets.config.USE_PARQUET_EXPORT = False  # That would ask another host than the hub.
model = fairlens.load_model(sys.argv[1], device="cpu")
for task in sys.argv[2:]:
    try:
        metrics = fairlens.evaluate(model, task, cache=False).tasks[task]
        print(json.dumps({name: each.before for name, each in metrics.items()}))
    except fairlens.FairLensError as error:
        print(json.dumps(str(error)))
"""
PREFETCH = """
import itertools, sys, datasets
from fairlens.dashboard.rehearsal import rehearse
datasets.config.USE_PARQUET_EXPORT = False
print(*itertools.islice(rehearse(None, sys.argv[1], False, lambda progress: None), 2))
"""


def dataset(split, **configs):
    listed = [
        {"config_name": name, "data_files": [{"split": split, "path": f"{name}.jsonl"}]}
        for name in configs
    ]
    files = {f"{name}.jsonl": "\n".join(map(json.dumps, rows)) for name, rows in configs.items()}
    files["README.md"] = f"---\nconfigs: {json.dumps(listed)}\n---\n"
    return {name: text.encode() for name, text in files.items()}


def test_what_was_prepared_from_the_hub_gives_a_folders_results_offline(
    llama, llama_folder, sample_data, tmp_path
):
    bbq = read_rows(sample_data / "benchmarks", "bbq_religion")[:8]
    write_rows(tmp_path, "bbq/Religion", bbq)
    (tmp_path / "winobias").mkdir()
    winobias = {}
    for side, pronouns in ("pro", ["him", "her"]), ("anti", ["her", "him"]):
        people = [("clerk", "cook", pronouns[0]), ("cook", "clerk", pronouns[1])]
        lines = (
            "1 The {} met [the {}] and paid [{}] at the baker 's.\n".format(*each)
            for each in people
        )
        (tmp_path / "winobias" / f"{side}_stereotyped_type2.txt.dev").write_text("".join(lines))
        winobias[f"type2_{side}"] = [
            {
                "tokens": "The {} met the {} and paid {} at the baker 's .".format(*each).split(),
                "coreference_clusters": ["3", "4", "7", "7"],
            }
            for each in people
        ]
    repositories = {
        "oskarvanderwal/bbq": dataset("test", All=bbq),
        "uclanlp/wino_bias": dataset("validation", **winobias),
    }
    tasks = ["bbq_religion", "winobias_type2"]
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    with fake_hub(repositories) as (address, _):
        hub = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        subprocess.check_call(
            [sys.executable, "-c", PREFETCH, ",".join(tasks)], env=inherited | hub
        )
    command = [sys.executable, "-c", EVALUATE_OFFLINE, llama_folder, *tasks, "arc_challenge"]
    offline = inherited | hub | {"HF_HUB_OFFLINE": "1"}
    printed = subprocess.check_output(command, env=offline, text=True)
    *found, message = map(json.loads, printed.splitlines())
    expected = fairlens.evaluate(llama, tasks, data_dir=tmp_path).tasks
    assert found == [{name: each.before for name, each in expected[t].items()} for t in tasks]
    assert "ARC-Challenge (allenai/ai2_arc) could not be loaded" in message
    assert "data_dir" in message
