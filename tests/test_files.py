"""Files as people save them give the clean file's result, or an error that names the cause."""

import csv
import io
import json
import unicodedata

import openpyxl
import polars as pl
import pytest
from helpers import by_label, refusal, start, write, write_policy

import mcrun

HEADER = "state,action,next_state,probability,reward\n"
CLEAN = HEADER + "café,go,007,0.25,1200.5\ncafé,go,,0.75,-2\n007,NA,,1,3\n"
VALUES = {"café": 0.25 * 1203.5 - 0.75 * 2, "007": 3}
ROWS = list(csv.reader(io.StringIO(CLEAN)))
SEMICOLONS = CLEAN.replace(",", ";")

VARIANTS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "one accent decomposed": CLEAN.replace("é", unicodedata.normalize("NFD", "é"), 1),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "decimal commas with tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "thousands spaces": CLEAN.replace("1200.5", "1\N{NO-BREAK SPACE}200.5"),
    "fractions and percentages": CLEAN.replace("0.25", "1/4").replace("0.75", "75%"),
    "typographic minus": CLEAN.replace("-2", "\N{MINUS SIGN}2"),
    "header in words": CLEAN.replace(HEADER, " State , ACTION,Next state,Probability ,Reward\n"),
    "title and blank rows": "My model, version 2\n\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "separator line": "sep=;\n" + SEMICOLONS,
    "trailing separators": HEADER + CLEAN.removeprefix(HEADER).replace("\n", ",\n"),
    "all quoted, with spaces": "\n".join(", ".join(f'"{cell}"' for cell in row) for row in ROWS),
    "reversed, with a note": "\n".join(",".join([*row[::-1], '5" disk']) for row in ROWS),
    "costs": CLEAN.replace("reward", "cost")
    .replace(",12", ",-12")
    .replace("-2", "2")
    .replace(",3", ",-3"),
}


def values_of(path, **keys):
    return by_label(mcrun.solve(env=path, **keys).values)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_as_the_clean_file(variant):
    assert values_of(write("Model (copy) [1].CSV", VARIANTS[variant])) == VALUES


def test_the_other_formats():
    typed = [[*row[:2], row[2] or None, *map(float, row[3:])] for row in ROWS[1:]]
    records = [dict(zip(ROWS[0], row, strict=True)) for row in typed]
    book = openpyxl.Workbook()
    book.active.append(["notes"])
    sheet = book.create_sheet()
    for row in [["My model"], [], ROWS[0], *typed]:
        sheet.append(row)
    book.save("m.xlsx")
    pl.DataFrame(records).write_parquet("m.parquet")
    write("m.json", json.dumps(records, indent=1))
    write("m.jsonl", "\n\n".join(map(json.dumps, records)))
    for name in ("m.xlsx", "m.parquet", "m.json", "m.jsonl"):
        assert values_of(name) == VALUES, name


def test_a_files_own_column_names():
    path = write("m.csv", CLEAN.replace("state,action", "from,choice").replace("reward", "margin"))
    assert (
        values_of(path, columns={"state": "from", "action": "choice", "reward": "margin"}) == VALUES
    )


@pytest.mark.parametrize(
    ("name", "content", "parts"),
    [
        ("m.csv", "", ["empty"]),
        ("m.csv", HEADER, ["no rows"]),
        ("m.csv", CLEAN.replace("action", "move") + "007,run,,1,0", ["no column 'action'"]),
        ("m.csv", CLEAN.replace("reward", "reward,State"), ["two columns"]),
        ("m.csv", "title\n\n" + CLEAN.replace("-2", "n/a"), ["row 5", "'n/a'"]),
        ("m.csv", CLEAN.replace("-2", "NaN"), ["row 3", "'NaN'"]),
        ("m.csv", CLEAN.replace("-2", "inf"), ["row 3", "'inf'"]),
        ("m.csv", CLEAN.replace("-2", ""), ["row 3", "reward is empty"]),
        ("m.csv", CLEAN.replace("-2", "-2,5"), ["row 3", "more cells"]),
        ("m.csv", CLEAN.replace("go,007", "go,070"), ["row 2", "'070'", "Did you mean '007'"]),
        ("m.csv", CLEAN.replace("0.25", "-0.25").replace("0.75", "1.25"), ["row 2", "'-0.25'"]),
        ("m.csv", CLEAN.replace("007,NA", '"007,NA'), ["row 4", "never closed"]),
        ("m.csv", HEADER.replace(",", ";") + "A;x;;1;1.200\n", ["row 2", "'1.200'", "thousands"]),
        ("m.csv", HEADER + 'A,x,,1,"1,200"\n', ["row 2", "'1,200'", "thousands"]),
        ("m.csv", bytes(range(256)) * 9, ["UTF-8"]),
        ("m.xlsx", CLEAN, ["isn't an .xlsx"]),
        ("m.parquet", CLEAN, ["isn't a Parquet"]),
        ("m.jsonl", '{"state": 1}\n{"state": \n', ["line 2", "valid JSON"]),
        ("m.json", "[" * 100_000, ["valid JSON"]),
    ],
    ids=lambda value: str(value)[-12:] if isinstance(value, list) else "",
)
def test_an_error_names_the_file_the_row_and_the_value(name, content, parts):
    message = refusal(mcrun.solve, env=write(name, content))
    for part in [name, *parts]:
        assert part in message


def test_a_file_past_the_limit_is_refused_unread():
    with open("huge.csv", "wb") as file:
        file.truncate(600_000_000)
    assert "limit of 500 MB" in refusal(mcrun.solve, env="huge.csv")


def test_terminal_states():
    path = write("m.csv", HEADER + "A,sell,sold,1,5\nsold,rest,sold,1,0\n")
    assert values_of({"file": path, "terminal": ["sold"]}) == {"A": 5}
    assert "Did you mean 'sold'" in refusal(values_of, {"file": path, "terminal": "solt"})
    assert "goes on or pays" in refusal(values_of, {"file": path, "terminal": "A"})


@pytest.mark.parametrize("format", ["csv", "json"])
def test_labels_stay_text_and_read_back(format):
    labels = [
        "=A1",
        "+x",
        "@b",
        "-1",
        "'quoted",
        "[red]",
        "<b>",
        'a,"b"',
        "two\nlines",
        "007",
        "NA",
    ]
    rows = [[label, label, None, 1, index] for index, label in enumerate(labels)]
    env = {"transitions": rows + [[label, "other", None, 1, -1] for label in labels]}
    result = mcrun.solve(env=env, out="out", format=format)
    assert result.values["state"].to_list() == result.policy["action"].to_list() == labels
    assert start(mcrun.solve(env=env, policy=f"out/policy.{format}"), "exact") == pytest.approx(5)
    if format == "csv":
        with open("out/policy.csv", newline="") as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert [cell for cell in cells if cell[0] in "=+-@"] == ["-1", "-1"]


def test_policy_files():
    rows = [["A", "x", "B", 1, 1], ["A", "y", "C", 1, 2], ["B", "z", None, 1, 4]]
    keys = {
        "env": {"transitions": [*rows, ["C", "x", None, 1, 0], ["C", "y", None, 1, 8]]},
        "start": "A",
    }

    def solve(choices):
        return mcrun.solve(**keys, policy=write_policy(choices))

    # B has one action and C is never reached, so both may be left out.
    assert by_label(solve({"A": "x"}).values) == {"A": 5, "B": 4, "C": None}
    assert "target.csv has no action for state 'C'" in refusal(solve, {"A": "y"})
    assert "sum to 0.9" in refusal(solve, {"A": {"x": 0.5, "y": 0.4}})
    assert "row 2: action is 'z'" in refusal(solve, {"A": "z"})
    assert "row 3: state is 'D'" in refusal(solve, {"A": "x", "D": "x"})


def test_a_policy_of_several_seeds_needs_one_picked():
    runs = mcrun.control(episodes=2000, runs=3, out="three").runs
    assert "seed: 0" in refusal(mcrun.solve, policy="three/policy.csv")
    picked = mcrun.solve(policy={"file": "three/policy.csv", "seed": 2})
    assert start(picked, "exact") == pytest.approx(
        start(mcrun.solve(), "exact") - runs["regret"][2]
    )


def test_starts():
    def value(spec):
        return start(mcrun.solve(env="random-walk", start=spec), "exact")

    file = write("starts.csv", "State;Probability\n1;0,75\n5;1/4\n")
    assert [value(1), value([1, 2]), value({"file": file})] == pytest.approx(
        [1 / 6, 1.5 / 6, 2 / 6]
    )
    assert "no such state" in refusal(value, 9)
    assert "{player: 12, dealer: 1, usable_ace: 0}" in refusal(mcrun.solve, start={"player": 13})
