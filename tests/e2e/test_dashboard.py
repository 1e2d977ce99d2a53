"""The dashboard and `hone report`, in headless Chromium.

With $HONE_SCREENSHOTS, a folder, each test leaves pictures of its page there.
"""

import json
import math
import os
import random
import re
import shutil
import sqlite3
import struct
from pathlib import Path

import pytest
from harness import ROOT, SMALL, TIMEOUT_SECONDS, wait_until
from playwright.sync_api import expect, sync_playwright
from small_models import Graph

# Also a file's path, in a folder.
HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;{{script}}<!--<script></script><b>é\u2028"

expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium-headless-shell"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )


class Tab:
    """A page, and all that it asked for and complained of."""

    def __init__(self, browser):
        self.page = browser.new_page(
            viewport={"width": 1240, "height": 900}, ignore_https_errors=True
        )
        self.page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        self.requests, self.complaints = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.complaints.append(error.stack))
        self.page.on("console", lambda message: self.complaints.append(message.text))
        self.page.on("dialog", lambda box: (self.complaints.append("a dialog"), box.dismiss()))

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def open_report(self, hone, job):
        hone("report", job, "-o", "report.html")
        path = hone.folder / "report.html"
        self.page.goto(path.as_uri())
        return path

    def figure(self, title):
        return self[f".tiles div:has(> dt:text-is('{title}')) .figure"]

    def painted(self, card, color):
        """How many pixels of a card's chart have one of the style's colours."""
        return self[f"#{card} canvas"].first.evaluate(
            """(canvas, color) => {
              const hex = getComputedStyle(canvas).getPropertyValue(`--${color}`).trim();
              const wanted = [1, 3, 5].map((i) => parseInt(hex.substr(i, 2), 16));
              const { width, height } = canvas;
              const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
              let count = 0;
              for (let i = 0; i < data.length; i += 4) {
                count += data[i + 3] > 0 && wanted.every((v, c) => Math.abs(data[i + c] - v) < 4);
              }
              return count;
            }""",
            color,
        )

    def assert_kept_to(self, prefix):
        """Nothing was asked of another address, nothing failed, and no text became markup."""
        assert self.requests and all(url.startswith(prefix) for url in self.requests)
        assert [text for text in self.complaints if "willReadFrequently" not in text] == []
        assert (self["img, b"].count(), self["script"].count()) == (0, 3)

    def picture(self, name):
        if folder := os.environ.get("HONE_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


@pytest.fixture
def tab(browser):
    tab = Tab(browser)
    yield tab
    tab.page.close()


def seconds_in(element):
    """Equals the times that its three digits may stand for."""
    number, unit = element.text_content().split()
    return pytest.approx(float(number) * {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3}[unit], rel=0.01)


def hostile_workload(hone):
    """SMALL, in a file whose path is HOSTILE."""
    path = hone.folder / HOSTILE
    path.parent.mkdir()
    path.write_text((ROOT / "workloads" / "matmul.hone").read_text())
    return (HOSTILE, *SMALL[1:])


def add_failures(hone, job, failures):
    """Imports a failed trial of `job` for each (outcome, message)."""
    like = hone.json("records", "--job", job)[0] | {"confirmed": False}
    records = (
        like | {"id": f"failed{i}", "outcome": outcome, "message": message}
        for i, (outcome, message) in enumerate(failures)
    )
    hone("import", "-", stdin="\n".join(map(json.dumps, records)))


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def add_trials(database, count):
    """Stores variants of the first record, 50 a second; each hundredth is a timeout.

    An import would take longer than all these tests. A message's later fields override its earlier.
    """
    draw = random.Random(1)
    with sqlite3.connect(database) as connection:
        connection.row_factory = sqlite3.Row
        like = dict(connection.execute("SELECT * FROM records ORDER BY seq").fetchone())
        (start,) = connection.execute("SELECT unixepoch()").fetchone()

        def row(i):
            seconds = like["ranked_seconds"] * math.exp(draw.expovariate(2 + i / 2e4) + 0.05)
            time = b"\x08" + varint(start + i // 50) + b"\x10" + varint(i % 50 * 20_000_000)
            fields = b"\x6a" + varint(len(time)) + time + b"\xa1\x01" + struct.pack("<d", seconds)
            if i % 100 == 99:
                message = f"ran for over {i} ms".encode()
                fields += b"\x30\x07\x8a\x01" + varint(len(message)) + message
            changes = {
                "seq": None,
                "id": f"t{i}",
                "schedule": "",
                "record": like["record"] + fields,
            }
            return like | changes

        marks = ", ".join(f":{column}" for column in like)
        connection.executemany(f"INSERT INTO records VALUES ({marks})", map(row, range(count)))
    connection.close()


def test_the_dashboard_follows_a_live_job_and_shows_names_as_text(serve, tab):
    cluster = serve("--calibration-seconds", 0)
    hone = cluster.hone
    tab.page.goto(cluster.url)
    expect(tab["#jobs"]).to_contain_text("No jobs yet")
    job = hone("tune", *hostile_workload(hone), "--time", "10m", "--detach").stdout.strip()
    cluster.add_runner("--name", HOSTILE)
    expect(tab["#jobs"]).to_contain_text("waiting for a builder")
    expect(tab["#jobs"]).to_contain_text(HOSTILE)
    expect(tab["#runners"]).to_contain_text(HOSTILE)
    expect(tab["#builders"]).to_contain_text("None is connected")
    tab.picture("cluster")

    tab.page.get_by_role("link", name=job).click()
    expect(tab["h1"]).to_contain_text(HOSTILE)
    expect(tab[".notice.warn"]).to_contain_text("Waiting for a builder")
    expect(tab.figure("Trials")).to_have_text("0")
    cluster.add_builder()
    expect(tab["#trials .legend"]).to_contain_text(re.compile(r"\d+ timed"))
    expect(tab["h1 .badge"]).to_have_text("running")
    expect(tab["#schedule .caption"]).to_contain_text(f"by {HOSTILE}")
    tab.picture("live")

    (ended,) = hone.json("cancel", job)
    expect(tab["h1 .badge"]).to_have_text("cancelled")
    expect(tab.figure("Trials")).to_have_text(f"{ended['trials_done']:,}")
    expect(tab["#trials .legend"]).to_contain_text(re.compile(f"^{ended['trials_done']:,} timed"))
    assert tab.painted("trials", "point") and tab.painted("best-time", "accent")
    tab.assert_kept_to(cluster.url)


def test_the_page_of_bests_searches_turns_pages_and_shows_names_as_text(serve, tuned, tab):
    cluster = serve()
    (best,) = tuned.json("bests")
    copies = [
        best
        | {"id": f"copy{n}", "name": f"{HOSTILE} no{n}."}
        | {"target": re.sub(r"threads=\d+", f"threads={n}", best["target"])}
        for n in range(1, 104)
    ]
    cluster.hone("import", "-", stdin="\n".join(map(json.dumps, copies)))
    tab.page.goto(cluster.url)
    tab["#places a:text-is('Bests')"].click()
    rows = tab["#bests tbody tr"]
    expect(rows).to_have_count(100)
    tab["a:text-is('Older bests')"].click()
    expect(rows).to_have_count(3)
    tab[".search input"].fill("NO17. <img")
    tab.page.keyboard.press("Enter")
    expect(rows).to_have_count(1)
    assert HOSTILE in rows.text_content()
    assert seconds_in(rows.locator("td.number")) == best["seconds"]
    tab.picture("bests")
    tab.assert_kept_to(cluster.url)


def test_a_report_from_disk_has_every_part_and_shows_messages_as_text(hone, tab):
    (job,) = hone.json("tune", *hostile_workload(hone), "--trials", 4)
    long = "é" * 5000
    failures = [("OUTCOME_WRONG_RESULT", HOSTILE)] * 2 + [("OUTCOME_COMPILE_ERROR", "x" + long)]
    add_failures(hone, job["id"], failures)
    path = tab.open_report(hone, job["id"])

    best = job["progress"][0]["best"]
    assert tab["h1"].text_content().startswith(HOSTILE) and "<img src=x" in tab.page.title()
    assert seconds_in(tab.figure("Best time")) == best["seconds"]
    assert tab["#trials .legend"].text_content() == "4 timed3 failed"
    assert tab["#failures h3"].all_text_contents() == [
        "wrong result · 2 trials",
        "compile error · 1 trial",
    ]
    assert tab["#failures pre"].all_text_contents() == [HOSTILE, "x" + long[:999] + "..."]
    assert best["id"] in tab["#schedule .caption"].text_content()
    printed = hone("best", HOSTILE, *SMALL[1:]).stdout
    assert all(line in printed for line in tab["#schedule pre"].text_content().splitlines())

    for scheme in ("light", "dark"):
        tab.page.emulate_media(color_scheme=scheme)
        # The page hears of the change some frames later, and then redraws all its charts at once.
        wait_until(lambda: tab.painted("best-time", "accent"), "the charts have the new colours")
        assert tab.painted("trials", "bad")
        assert tab.painted("roofline", "muted") and tab.painted("roofline", "accent")
        tab.picture(f"report-{scheme}")
    assert "Permission is hereby granted" in tab["footer"].text_content()
    tab.assert_kept_to(path.as_uri())
    assert len(tab.requests) == 1

    # Even markup that did get in could neither run nor fetch.
    tab.page.evaluate(
        """markup => {
          addEventListener("securitypolicyviolation", (event) => {
            document.body.append(event.effectiveDirective, " ");
          });
          document.body.innerHTML = markup;
        }""",
        HOSTILE,
    )
    for directive in ("img-src", "script-src-attr"):
        expect(tab["body"]).to_contain_text(directive)
    assert "a dialog" not in tab.complaints


def test_a_report_shows_which_knob_matters(hone, tab):
    source = """#pragma hone input X: f32[64]
#pragma hone output Y[i:64] = X[i]
#pragma hone knob IDLE = 0..2, WASTE = [1, 30, 900]
void kernel(const float* X, volatile float* Y) {
  for (int i = 0; i < 64 * WASTE; ++i) Y[i % 64] = X[i % 64];
}"""
    job = hone.json("tune", hone.write("k.c", source))[-1]
    tab.open_report(hone, job["id"])
    first, second = tab["#knobs h3"].all_text_contents()
    assert (first.split()[0], second.split()[0]) == ("WASTE", "IDLE")
    panel = tab["#knobs .knob"].first
    assert panel.locator("td:first-child").all_text_contents() == ["1", "30", "900"]
    times = [float(text[:-1]) for text in panel.locator("td:nth-child(2)").all_text_contents()]
    assert times == sorted(set(times))
    expect(tab[".tiles"]).to_contain_text("hone's own")
    tab.picture("report-knobs")


def test_a_report_gives_the_speed_across_a_range(hone, tab):
    job = hone.json("tune", "matmul", "M=1..64@5", "N=40", "K=16", "--trials", 2)[-1]
    tab.open_report(hone, job["id"])
    expect(tab["#range td:first-child"]).to_have_text(["M=3", "M=5", "M=64"])


def test_a_models_report_gives_each_targets_time_by_task(hone, tab):
    graph = Graph()
    x = graph.node("MatMul", HOSTILE, graph.input("x", graph.floats(8, 24)), graph.floats(24, 16))
    for name in ("twin1", "twin2"):
        x = graph.node("MatMul", name, x, graph.floats(16, 16))
    graph.save(hone, x)
    target = hone.json("tasks", "model.onnx")[0]["target"]
    targets = ("--target", target, "--target", target.replace("cache=model", "cache=warm"))
    (job,) = hone.json("tune", "model.onnx", *targets, "--trials", 8)
    path = tab.open_report(hone, job["id"])

    assert len(job["estimates"]) == 2
    for estimate in job["estimates"]:
        tab.page.get_by_role("button", name=estimate["target"]).click()
        assert seconds_in(tab.figure("Estimated time")) == estimate["seconds"]
        parts = [part for part in job["progress"] if part["target"] == estimate["target"]]
        for part, name, calls in zip(parts, (HOSTILE, "twin1 and 1 more"), (1, 2), strict=True):
            tab["#tasks"].get_by_role("button", name=name[:5]).click()
            cells = tab["#tasks tr.chosen td"]
            assert cells.nth(1).text_content() == str(calls)
            assert seconds_in(cells.nth(5)) == calls * part["best"]["ranked_seconds"]
            assert tab["#schedule h2"].text_content() == f"Best schedule of {name}"
            assert part["best"]["id"] in tab["#schedule .caption"].text_content()
            assert tab.painted("roofline", "accent") and tab.painted("trials", "point")
    tab.picture("model")
    tab.assert_kept_to(path.as_uri())


def test_100000_trials_make_a_small_report_and_are_fetched_once(serve, tab):
    cluster = serve("--calibration-seconds", 0)
    cluster.add_builder()
    runner = cluster.add_runner()
    hone = cluster.hone
    job = hone("tune", *SMALL, "--time", "10m", "--detach").stdout.strip()
    tab.page.goto(f"{cluster.url}#job={job}")
    expect(tab["#trials .legend"]).to_contain_text("timed")
    runner.terminate()
    expect(tab[".notice.warn"]).to_contain_text("Waiting for a runner")
    real = len(hone.json("records"))
    add_trials(cluster.database, 100_000)

    legend = f"{99_000 + real:,} timed1,000 failed"
    expect(tab["#trials .legend"]).to_have_text(legend)
    with tab.page.expect_response(lambda response: True) as next_poll:
        pass
    assert next_poll.value.json()["series"] == []
    tab.assert_kept_to(cluster.url)

    tab.page.goto("about:blank")
    tab.requests.clear()
    path = tab.open_report(hone, job)
    assert path.stat().st_size < 1_500_000
    assert tab["#trials .legend"].text_content() == legend
    assert tab.painted("trials", "point") > 10_000
    assert "timeout · 1,000 trials" in tab["#failures"].text_content()
    assert "and 990 more" in tab["#failures"].text_content()
    tab["#trials .plot"].hover(position={"x": 600, "y": 180})
    expect(tab["#trials output"]).to_contain_text(re.compile(r"trial \d\d,\d\d\d, after \d+ min"))
    tab.picture("100000")

    axis = tab["#trials .dygraph-axis-label-x"]
    whole = axis.all_text_contents()
    plot = tab["#trials .plot"]
    plot.drag_to(plot, source_position={"x": 600, "y": 99}, target_position={"x": 620, "y": 99})
    assert "0 s" in whole and "0 s" not in axis.all_text_contents()
    plot.dblclick()
    assert axis.all_text_contents() == whole
    tab.assert_kept_to(path.as_uri())


def test_a_browser_signs_in_with_a_token_that_reaches_no_address(serve, keys, tab):
    cluster = serve("--credentials", keys)
    tab.page.goto(cluster.url)
    for role, answer in (("worker", "#problem:has-text('not a worker')"), ("reader", "#jobs")):
        token = (keys / f"{role}.token").read_text().strip()
        expect(tab["#sign-in"]).to_be_visible()
        tab.picture("sign-in")
        tab["#token"].fill(f" {token} ")
        tab["#token"].press("Enter")
        expect(tab[answer]).to_be_visible()
        assert not any(token in url for url in [*tab.requests, tab.page.url])
    tab.page.reload()
    expect(tab["#jobs"]).to_contain_text("No jobs yet")

    cluster.coordinator.kill()
    expect(tab["#problem"]).to_contain_text("Trying again")


def test_a_report_names_its_file_after_the_job_and_refuses_what_is_wrong(tuned):
    (job,) = tuned.json("jobs")
    assert tuned("report", job["id"]).stdout == f"wrote {job['id']}.html\n"
    assert (tuned.folder / f"{job['id']}.html").read_text().startswith("<!DOCTYPE html>")
    assert "there is no job 'none'" in tuned.refusal("report", "none")
    assert not (tuned.folder / "none.html").exists()
    assert "no/such.html" in tuned.refusal("report", job["id"], "-o", "no/such.html")
