"""What progress writes, by a clock that the test moves."""

import sys
import threading

import pytest

from reaas import progress


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    return now


def test_a_log_gets_a_whole_line_each_second_with_the_time_left(clock, capsys):
    tick = progress.Progress(shown=True).stage("Draws")
    for done in (0, 0, 0, 100, 150, 300, 1200, 1200):
        clock[0] += 0.5
        tick(done, 1200)
    assert capsys.readouterr().err.split("\n") == [
        "Draws: 0/1,200, 00:00",
        "Draws: 0/1,200, 00:01",
        "Draws: 150/1,200, 00:02, about 00:11 left",
        "Draws: 1,200/1,200, 00:03",
        "",
    ]


def test_a_run_moves_while_nothing_ticks_and_tells_its_own_time_left(clock, monkeypatch):
    shown, lines, written = progress.Progress(shown=True), [], threading.Event()
    monkeypatch.setattr(sys.stderr, "write", lambda text: (lines.append(text), written.set()))
    threads = threading.active_count()
    with shown.running():
        shown.expect(1000, 100)
        shown.note_bill("job_1", 200)
        shown.note_bill("job_2", 200)
        clock[0] += 40  # a wait in which nothing is billed leaves the estimate as it is
        assert written.wait(60)
    assert lines == ["Working: 00:40, about 00:13 left\n"] and threading.active_count() <= threads


def test_a_terminal_keeps_no_line_of_a_counter_that_is_over(clock, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    count = progress.Progress(shown=True).counter("Reading")
    for done in (5, 9):
        clock[0] += 1
        count(done)
    del count
    drawn = ["Reading: 5 so far, 00:01", "Reading: 9 so far, 00:02", ""]
    assert capsys.readouterr().err.split("\r\x1b[K") == drawn
