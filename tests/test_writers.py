"""What pandas, NumPy, R and spreadsheets write. Where it can, the test has the library write it."""

import json
import subprocess
import sys
import uuid
from datetime import datetime, timedelta, timezone

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from helpers import by_label, cli, refusal, start, write, write_policy
from pyarrow import parquet

import mcrun

NAMES = ["state", "action", "next_state", "probability", "reward"]
HEADER = ",".join(NAMES) + "\n"
# State 1 is worth 4, and state 0 is worth (1 + 4) / 2.
MODEL = pd.DataFrame([(0, 0, 1, 0.5, 1), (0, 0, None, 0.5, 0), (1, 0, None, 1, 4)], columns=NAMES)
R_ROWS = ['"1" "0" "go" "1" 0.5 1', '"2" "0" "go" NA 0.5 0', '"3" "1" "go" NA 1 4']
R_TABLE = "\n".join([" ".join(f'"{name}"' for name in NAMES), *R_ROWS]) + "\n"

WRITERS = {
    "pandas.csv": MODEL.to_csv,
    "pandas.parquet": MODEL.to_parquet,
    "pandas.xlsx": MODEL.to_excel,
    "merged.xlsx": MODEL.set_index(["state", "action"]).to_excel,
    "lines.jsonl": lambda name: MODEL.to_json(name, orient="records", lines=True),
    **{
        f"{orient}.json": lambda name, orient=orient: MODEL.to_json(name, orient=orient)
        for orient in ("columns", "index", "split", "table", "records")
    },
    "lists.json": lambda name: write(name, json.dumps(MODEL.to_dict("list"))),
    "numpy.csv": lambda name: np.savetxt(name, MODEL, delimiter=",", header=",".join(NAMES)),
    "numpy.txt": lambda name: np.savetxt(name, MODEL, header=" ".join(NAMES)),
    "r.txt": lambda name: write(name, R_TABLE),
    "r.tsv": lambda name: write(name, R_TABLE.replace(" ", "\t")),
    "r.csv": lambda name: write(name, '"",' + R_TABLE.replace(" ", ",")),
    "r2.csv": lambda name: write(name, '"";' + R_TABLE.replace(" ", ";").replace(".", ",")),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_model_from_each_writer(name):
    WRITERS[name](name)
    assert by_label(mcrun.solve(env=name).values) == {"0": 2.5, "1": 4}


def test_row_names_without_quotes_are_refused_for_that_cause():
    assert "row name" in refusal(mcrun.solve, env=write("m.txt", R_TABLE.replace('"', "")))


@pytest.mark.parametrize("third", ["0.333", "0.3333", "33.3%"])
def test_rounded_probabilities_are_scaled_with_a_note(third):
    rows = "".join(f"A,go,,{third},{reward}\n" for reward in (3, 6, 9))
    done = cli("solve", "--env", write("m.csv", HEADER + rows))
    assert done.stdout.splitlines()[1].split()[:3] == ["start", "value", "6"]
    assert "rounding" in done.stderr
    env = {"transitions": [["A", reward, None, 1, reward] for reward in (3, 6, 9)]}
    result = mcrun.solve(env=env, policy=write_policy({"A": dict.fromkeys((3, 6, 9), third)}))
    assert start(result, "exact") == pytest.approx(6)
    assert "target.csv" in result.summary["notes"][0]


@pytest.mark.parametrize("chances", [[0.999], [0.5, 0.499], [0.33] * 3, [0.3333, 0.3333, 0.333]])
def test_a_gap_that_rounding_cannot_explain_is_refused(chances):
    env = {"transitions": [["A", "x", None, chance, 0] for chance in chances]}
    assert "Make them sum to 1" in refusal(mcrun.solve, env=env)


@pytest.mark.parametrize(
    "spell",
    [
        lambda total: (total, 2, False),
        lambda total: [total, 2, 0],
        lambda total: np.array([total, 2, 0]),
        lambda total: repr(np.array([total, 2, 0], np.float32)),
        lambda total: (np.int64(total), np.int64(2), np.False_),
        lambda total: f"c({total}, 2, FALSE)",
    ],
)
def test_a_tuple_in_one_cell(spell):
    steps = [(0, spell(13), 1, 0), (0, spell(19), 0, 1), (1, (13, 2, 0), 0, -1)]
    pd.DataFrame(steps, columns=["episode", "state", "action", "reward"]).to_csv("log.csv")
    values = mcrun.predict(log="log.csv", env="gym:Blackjack-v1").values.drop_nulls("value")
    assert by_label(values) == {(13, 2, 0, 0): 0, (19, 2, 0, 0): 1}  # and no natural
    assert mcrun.predict(log="log.csv").values["value"].to_list() == [0, 1]
    assert "has 2 parts" in refusal(mcrun.predict, log="log.csv", env="gridworld")


def test_lists_in_json_and_parquet_keep_their_label():
    log = pd.DataFrame({"episode": [0], "state": [[13, 2, 0]], "action": [1], "reward": [1.0]})
    log.to_json("log.jsonl", orient="records", lines=True)
    log.to_parquet("log.parquet")
    for name in ("log.jsonl", "log.parquet"):
        assert by_label(mcrun.predict(log=name).values) == {"[13, 2, 0]": 1}
        assert by_label(mcrun.predict(log=name, env="gym:Blackjack-v1").values)[13, 2, 0, 0] == 1


def values_of_states(*labels):
    steps = [(n, label, "x", n) for n, label in enumerate(labels)]
    pd.DataFrame(steps, columns=["episode", "state", "action", "reward"]).to_csv("log.csv")
    return by_label(mcrun.predict(log="log.csv").values)


@pytest.mark.parametrize(
    "labels",
    [
        ("new car", "new\N{NO-BREAK SPACE}car"),
        ("a", "a\N{ZERO WIDTH SPACE}"),
        ("1", "1.0"),
        ("100000", "1e+05"),
        ("True", "TRUE"),
    ],
)
def test_two_spellings_of_one_state(labels):
    assert values_of_states(*labels) == {labels[0]: 0.5}


@pytest.mark.parametrize(
    "labels",
    [("7", "007"), ("1.1", "1.10"), ("[[1], [2, 3]]", "[[1, 2], [3]]"), ("(0, 1]", "[0, 1)")],
)
def test_labels_that_are_only_similar_stay_apart(labels):
    assert values_of_states(*labels) == {labels[0]: 0, labels[1]: 1}


def test_true_and_false_as_rewards():
    log = write("log.csv", "episode,state,action,reward\n1,a,x,False\n1,b,x,True\n")
    assert by_label(mcrun.predict(log=log).values) == {"a": 1, "b": 1}


def test_columns_says_which_payment_counts():
    model = write("m.csv", "state,action,next_state,probability,cost,qaly\nA,x,,1,300,0.5\n")
    log = write("log.csv", "episode,state,action,cost,qaly\n1,A,x,300,0.5\n")
    for columns, value in (({"reward": "qaly"}, 0.5), ({"cost": "cost"}, -300)):
        assert start(mcrun.solve(env=model, columns=columns), "exact") == value
        assert start(mcrun.predict(log=log, columns=columns)) == value


def test_times_with_zones_and_uuids():
    """The later step stands first, so b is worth 1 only if the times order them."""
    zone = timezone(timedelta(hours=5, minutes=30))
    times = [datetime(2025, 10, 26, hour, tzinfo=zone) for hour in (2, 1)]
    log = pd.DataFrame({"episode": 1, "state": ["b", "a"], "action": "x", "reward": [1, 2]})
    timed = log.assign(step=times)
    timed.to_parquet("used.parquet")
    timed.to_csv("offset.csv")
    timed.to_json("iso.json", date_format="iso")
    log.assign(step=[int(1000 * time.timestamp()) for time in times]).to_json("epoch.json")
    log.assign(step=[f"{time:%F %T} UTC" for time in times]).to_csv("utc.csv")
    log[::-1].assign(at=times, extra=[{"a": 1}] * 2).to_parquet("unused.parquet")
    ids = pa.array([uuid.UUID(int=2**127).bytes] * 2, pa.uuid())
    parquet.write_table(pa.table(timed).set_column(0, "episode", ids), "uuid.parquet")
    names = "used.parquet offset.csv iso.json epoch.json utc.csv unused.parquet uuid.parquet"
    for name in names.split():
        assert by_label(mcrun.predict(log=name).values) == {"a": 3, "b": 1}, name


@pytest.mark.parametrize(
    "content",
    [
        "episode,state,action,reward\n0,高,go,10\n1,安,go,0\n2,小,go,0\n".encode("shift_jis"),
        "episode,state,action,reward\n0,é,go,10\n".encode("utf-8-sig") + b"1,\xe9,go,0\n",
        "episode,state,action,reward\n0,\ufffd,go,10\n".encode(),
    ],
)
@pytest.mark.parametrize("detectors", ["", "sys.modules['charset_normalizer'] = None"])
@pytest.mark.slow
def test_undecodable_bytes_are_refused_whatever_is_installed(content, detectors):
    script = f"import sys; {detectors}\nfrom mcrun.__main__ import main; main()"
    arguments = [sys.executable, "-c", script, "predict", "--log", write("log.csv", content)]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == 2
    assert "UTF-8" in done.stderr
    assert len(done.stderr.splitlines()) == 1


def workbook(last_reward, following="b", library="xlsxwriter", note=None, computed=0):
    """State a pays 2 and leads to b."""
    rows = [[*NAMES, "note"], ["a", "x", following, 1, 2, note], ["b", "x", None, 1, last_reward]]
    if library == "openpyxl":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save("m.xlsx")
        return "m.xlsx"
    with xlsxwriter.Workbook("m.xlsx") as book:
        sheet = book.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
        if computed:
            sheet.write_formula("E3", last_reward, None, computed)
    return "m.xlsx"


@pytest.mark.parametrize("library", ["xlsxwriter", "openpyxl"])
def test_a_formula_that_was_never_computed(library):
    assert "E3 was never computed" in refusal(mcrun.solve, env=workbook("=5*2", library=library))
    assert "C2 was never computed" in refusal(mcrun.solve, env=workbook(10, "=A3", library))
    unwanted = workbook(10, library=library, note="=1/0")
    assert by_label(mcrun.solve(env=unwanted).values)["a"] == 12


def test_a_computed_formula_and_a_spreadsheets_error():
    assert by_label(mcrun.solve(env=workbook("=5*2", computed=10)).values)["a"] == 12
    assert "'#N/A'" in refusal(mcrun.solve, env=workbook(10, "#N/A", "openpyxl"))
    log = write("log.csv", "episode,state,action,reward\n1,#REF!,x,1\n")
    assert "state is '#REF!'" in refusal(mcrun.predict, log=log)


def test_a_merged_cell_is_no_ending():
    book = openpyxl.Workbook()
    for row in (NAMES, ["a", "x", "b", 1, 1], ["a", "y", None, 1, 2], ["b", "x", None, 1, 10]):
        book.active.append(row)
    book.active.merge_cells("C2:C3")
    book.save("m.xlsx")
    assert by_label(mcrun.solve(env="m.xlsx").values)["a"] == 12


def test_a_probability_that_rounding_took_past_1():
    almost = sum([0.1] * 3 + [0.7000000000000002])
    assert almost > 1
    log = write("log.csv", f"episode,state,action,reward,probability\n0,A,x,2,{almost}")
    policy = write("p.csv", f"state,action,probability\nA,x,{almost}\nA,y,{1 - almost}")
    model = write("m.csv", f"state,action,next_state,probability,reward\nA,x,,{almost},2")
    assert by_label(mcrun.predict(log=log, policy=policy).values) == {"A": 2}
    assert by_label(mcrun.solve(env=model).values) == {"A": 2}
