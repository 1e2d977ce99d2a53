"""Jobs of different priorities share a runner."""

from harness import SMALL, wait_until


def test_an_urgent_job_does_not_wait_for_a_whole_batch_of_long_trials(cluster):
    hone = cluster.hone
    # These kernels are all the same, so none is dropped early, and each is timed for a second.
    template = hone.write("same.schedule", "knob F = 100..200\nZ: split i by F")
    flags = ("--schedule", template, "--trials", 12, "--min-time", "1s", "--detach")
    slow = hone("tune", *SMALL, *flags).stdout.strip()
    wait_until(lambda: hone.json("records", "--job", slow), "the slow job holds the runner")

    hone("tune", "softmax", "M=8", "N=40", "--trials", 1, "--priority", 1)
    (cancelled,) = hone.json("cancel", slow)
    assert cancelled["trials_done"] < 12
    assert cancelled["progress"][0]["failures"] == []
