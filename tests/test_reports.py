"""Every kind of folder draws, and the page works in a real browser."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import CONFIGS, STEPPED_CARDS, refusal, write
from PIL import Image
from playwright.sync_api import sync_playwright

import mcrun

CURVES = {"start-value", "rmse", "mean-return"}
FEW = {"episodes": 300}


def figures(result):
    page = mcrun.report(result.folder)
    files = list(result.folder.glob("*.png"))
    assert page.read_text("utf-8").count("<img") == len(files)
    for file in files:
        assert len(Image.open(file).convert("RGB").getcolors(10**6)) > 20, f"{file} is blank"
    return {file.stem for file in files}


@pytest.mark.parametrize(
    ("command", "keys", "expected"),
    [
        ("predict", FEW | {"runs": 3}, {"values", *CURVES}),
        (
            "predict",
            {"episodes": 1, "algo": "offpolicy-weighted", "seed": 1},
            {"values", "mean-return"},
        ),
        ("predict", FEW | {"env": "random-walk", "runs": 12}, {"values", *CURVES}),
        ("predict", FEW | {"env": STEPPED_CARDS}, {"values", "start-value", "mean-return"}),
        ("control", FEW | {"env": "gym:FrozenLake-v1"}, {"values", "policy", "regret", *CURVES}),
        (
            "control",
            {"episodes": 5000, "env": "gym:Taxi-v4", "gamma": 0.9},
            {"values", "policy", "regret", *CURVES},
        ),
        ("solve", {"env": "racetrack"}, {"values", "policy", "trajectories"}),
        (
            "solve",
            {"env": {"name": "gridworld", "map": ["." * 60] * 59 + ["G" * 60]}},
            {"values", "policy"},
        ),
        (
            "solve",
            {"config": CONFIGS / "examples/inventory.yaml", "format": "json"},
            {"values", "policy"},
        ),
        ("sample", FEW, {"episodes"}),
        (
            "sweep",
            FEW | {"runs": 3, "sweep": {"gamma": [0.5, 1]}},
            {"mse", "bias", "rmse", "ranking"},
        ),
        (
            "sweep",
            FEW | {"command": "control", "sweep": {"recency": [n / 4 for n in range(20)]}},
            {"regret", "rmse", "ranking"},
        ),
        (
            "sweep",
            {"command": "solve", "sweep": {"gamma": [0.5]}},
            {"ranking", "values-1", "policy-1"},
        ),
    ],
)
@pytest.mark.slow
def test_each_kind_of_folder_gets_its_figures(command, keys, expected):
    assert figures(getattr(mcrun, command)(**keys, out="out", jobs=1)) >= expected


def test_evaluate_draws_from_its_folder_alone():
    mcrun.sample(policy="uniform", episodes=3000, out="log")
    result = mcrun.evaluate("log/episodes.csv", env="blackjack", policy="optimal", out="out")
    shutil.rmtree("log")
    assert figures(result) == {"estimates", "comparisons"}
    assert "optimal is better than logged" in Path("out/report.html").read_text("utf-8")


def test_a_report_never_replaces_a_users_file():
    mcrun.solve(out="out")
    write("out/values.png", "mine")
    assert "values.png" in refusal(mcrun.report, "out")
    assert Path("out/values.png").read_text() == "mine"


def test_the_page_in_a_browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    browser_path = os.environ.get("MCRUN_BROWSER") or next(
        filter(None, map(shutil.which, names)), None
    )
    if not browser_path and not os.environ.get("CI"):
        pytest.skip("install Chromium, or set MCRUN_BROWSER")
    labels = ["<b>bold</b>", "<script>document.title='run'</script>", r"$\nope$", "淳虹"]
    rows = [[label, "</pre><i>", None, 1, 0] for label in labels]
    mcrun.predict(env={"transitions": rows}, episodes=500, out="out")
    mailed = Path(shutil.copy(mcrun.report("out"), "mailed.html")).absolute()
    shutil.rmtree("out")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path, args=["--disable-quic"])
        page, fetched = browser.new_page(offline=True, viewport={"width": 420, "height": 800}), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(mailed.as_uri())
        text = page.inner_text("body")
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert page.title().startswith("first-visit on transitions")
        assert page.locator("b, i, script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        browser.close()
    assert len(widths) == 5
    assert min(widths) > 500
    assert [url for url in fetched if not url.startswith("data:")] == [mailed.as_uri()]
    for part in (
        *labels[:2],
        "all returns were equal",
        "mcrun predict config.yaml",
        "episodes: 500",
    ):
        assert part in text
