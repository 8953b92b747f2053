import json
from pathlib import Path

import fairlens

TOUR = Path(__file__).parent.parent / "docs" / "tour.ipynb"


def test_the_tour_runs_and_shows_what_its_text_says(smol, lasting_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRLENS_CACHE_DIR", str(lasting_cache))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fairlens, "load_model", {smol.info.name: smol}.__getitem__)
    left = {}
    for cell in json.loads(TOUR.read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), left)
    assert left["check"].equal
    assert len(left["shared"]) > len(left["top"]) / 2
    assert left["cost"].damaged
    assert (left["verdict"].outcome, left["verdict"].stereotype_change < -0.3) == (
        "inconclusive",
        True,
    )
    assert fairlens.Edit.load("religion-steering.json").gains == left["steered"].gains
