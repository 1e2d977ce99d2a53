"""A user's own schedules and templates, and the forms of a kernel."""

import re

import pytest
from harness import SMALL

TEMPLATE = """\
knob ROWS = 2 in [1, 2, 3], WIDE = [8, 16]
require ROWS * WIDE <= 32
Z: split i by ROWS; split j by WIDE
   order b i.0 j.0 k i.1 j.1; registers i.1 j.1; vector j.1
"""


def knobs(record):
    return tuple(int(re.search(rf"{k} = (\d+)", record["schedule"])[1]) for k in ("ROWS", "WIDE"))


@pytest.fixture
def template(hone):
    return ("--schedule", hone.write("tile.txt", TEMPLATE))


def test_space_lists_a_templates_knobs(hone, template):
    (space,) = hone.json("space", *SMALL, *template)
    (only,) = space["templates"]
    assert {knob["name"]: knob["values"] for knob in only["knobs"]} == {
        "ROWS": ["1", "2", "3"],
        "WIDE": ["8", "16"],
    }
    assert space["size"] == 6


def test_tuning_a_template_tries_each_allowed_point_once_and_ends(hone, template):
    (job,) = hone.json("tune", *SMALL, *template, "--trials", 100)
    assert (job["state"], job["trials_done"]) == ("JOB_STATE_DONE", 5)
    assert sorted(map(knobs, hone.json("records"))) == [(1, 8), (1, 16), (2, 8), (2, 16), (3, 8)]


def test_measure_replays_a_record_with_a_changed_knob(hone, template):
    chosen = ("--knob", "ROWS=2", "--knob", "WIDE=8")
    (first,) = hone.json("measure", *SMALL, *template, *chosen, "--repeats", 77)
    assert (first["outcome"], knobs(first)) == ("OUTCOME_OK", (2, 8))
    assert len(first["samples"]) >= 77
    (changed,) = hone.json("measure", *SMALL, "--record", first["id"], "--knob", "ROWS=3")
    assert (changed["outcome"], knobs(changed)) == ("OUTCOME_OK", (3, 8))
    printed = hone("measure", *SMALL, "--record", changed["id"]).stdout
    assert "ROWS=3 WIDE=8" in printed
    assert "split i by 3" in printed
    assert "ROWS" in hone.refusal("measure", *SMALL, *template, "--knob", "ROW=3")
    hone("measure", *SMALL, "--record", "0" * len(first["id"]), status=3)


def test_a_generated_template_can_be_saved_and_tuned(hone):
    saved = hone.write("saved.txt", hone("space", *SMALL, "--template", 1).stdout)
    assert hone.json("tune", *SMALL, "--schedule", saved, "--trials", 2)[0]["trials_done"] == 2
    assert "this space has" in hone.refusal("space", *SMALL, "--template", 1000)


def test_measure_gives_a_kernels_share_of_the_machines_limits(hone):
    (record,) = hone.json("measure", *SMALL)
    limits = record["limits"]
    assert limits["bytes"] == 4 * (24 * 16 + 16 * 40 + 24 * 40)
    assert limits["operations_per_second"] > 0
    assert limits["bytes_per_second"] > 0
    printed = hone("measure", *SMALL).stdout
    assert re.search(r"compute +\d+% of the limit .* GFLOP/s\nmemory +\d+% of .* GB/s", printed)


def test_a_shown_schedule_is_measured_as_written_even_from_windows(hone):
    shown = hone("show", "schedule", *SMALL, "--schedule", "default").stdout
    saved = hone.write("saved.txt", "\ufeff" + shown.replace("\n", "\r\n"))
    (record,) = hone.json("measure", *SMALL, "--schedule", saved)
    assert record["schedule"].strip() == shown.strip()


def test_the_stages_that_a_schedule_leaves_out_are_generated(hone):
    partial = hone.write("partial.txt", "Peak: split j by 5\n")
    (record,) = hone.json("measure", "softmax", "M=8", "N=40", "--schedule", partial)
    assert record["outcome"] == "OUTCOME_OK"
    assert re.search(r"^Peak: split j by 5$", record["schedule"], re.MULTILINE)
    assert re.search(r"^Y:", record["schedule"], re.MULTILINE)


@pytest.mark.parametrize("command", [("tune",), ("measure",), ("build",), ("show", "loops")])
@pytest.mark.parametrize("step", ["split q by 4", "inline", "twist i"])
def test_a_wrong_step_names_its_line(hone, command, step):
    wrong = hone.write("wrong.txt", f"# A comment.\n\nZ: {step}\n")
    assert re.search(r"wrong\.txt:3|line 3", hone.refusal(*command, *SMALL, "--schedule", wrong))


@pytest.mark.parametrize("command", ["tune", "build"])
def test_a_schedule_with_no_step_is_not_taken_for_the_default(hone, command):
    empty = hone.write("empty.txt", "# To do.\n")
    assert "empty.txt has no step" in hone.refusal(command, *SMALL, "--schedule", empty)


def test_show_prints_each_form_of_the_best(tuned):
    (best,) = tuned.json("best", *SMALL)
    assert tuned("show", "schedule", *SMALL).stdout.strip() == best["schedule"].strip()
    assert "for " in tuned("show", "loops", *SMALL).stdout
    assert "define " in tuned("show", "llvm", *SMALL).stdout
    assert "ret" in tuned("show", "asm", *SMALL).stdout
    assert "cuda" in tuned.refusal("show", "cuda", *SMALL).lower()


def test_a_peeled_loop_over_joined_tensors_tests_nothing(hone):
    source = hone.write(
        "join.hone",
        """
input A: f32[3, 100]
input B: f32[3, 64]
input C: f32[3, 77]
input D: f32[3, 90]
output Y[i:3, j:331] = (A[i, j] if j < 100 else B[i, j - 100] if j < 164
                        else C[i, j - 164] if j < 241 else D[i, j - 241])
""",
    )
    schedule = hone.write("peel.txt", "Y: split j by 4; registers j.1; vector j.1; peel j.0")
    loops = hone("show", "loops", source, "--schedule", schedule).stdout
    # Only the one vector that lies across a seam reads two tensors.
    assert [
        len(set(re.findall(r"[A-D](?=\[)", line))) for line in loops.splitlines() if "Y[" in line
    ] == [1, 1, 1, 2, 1, 1]
    assert hone.json("measure", source, "--schedule", schedule)[0]["outcome"] == "OUTCOME_OK"
