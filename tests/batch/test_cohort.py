import threading
from dataclasses import dataclass

import numpy as np
import pytest

from levelcrf.batch import cohort
from levelcrf.core.case import Case
from levelcrf.core.errors import Cancelled, InputError
from levelcrf.core.parallel import in_parallel
from levelcrf.io.channels import match_channels

CASES = [Case.from_arrays(f"case{n}", {"image": np.full((10, 10), n)}) for n in range(6)]


def test_bad_cases_are_named_and_the_rest_go_on():
    def job(case):
        if case.name == "case1":
            raise InputError("the file is cut short.")
        return 12 // int(case.channels["image"].max())

    outcomes = cohort.run_cohort(job, CASES)
    assert [outcome.result for outcome in outcomes] == [None, None, 6, 4, 3, 2]
    assert outcomes[0].error.startswith("case0: ZeroDivisionError")
    assert outcomes[1].error == "case1: the file is cut short."


def test_cancelling_stops_the_cohort():
    def job(case):
        raise Cancelled

    with pytest.raises(Cancelled):
        cohort.run_cohort(job, CASES)


@dataclass
class Counted:
    case: Case
    open_now: list
    name: str = "counted"

    def load(self):
        self.open_now.append(self)
        return self.case


@pytest.mark.parametrize(("room", "together"), [(100, True), (99, False)])
def test_cases_are_open_together_only_when_they_are_small(monkeypatch, room, together):
    monkeypatch.setattr(cohort, "MAX_OPEN_VOXELS", room)
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    open_now, meeting = [], threading.Barrier(2)

    def job(entry):
        with cohort.loaded(entry):
            try:
                meeting.wait(30 if together else 0.2)
            except threading.BrokenBarrierError:
                return len(open_now)
            finally:
                open_now.pop()
        return "met"

    outcomes = cohort.run_cohort(job, [Counted(case, open_now) for case in CASES[:2]])
    assert [outcome.result for outcome in outcomes] == ["met" if together else 1] * 2


def test_a_worker_uses_the_users_channel_names_in_every_thread():
    scan = Case.from_arrays("a", {"AX FLAIR": np.zeros((2, 2)), "t1": np.ones((2, 2))})

    def job(case):
        return in_parallel(lambda _: list(match_channels(case, ["flair", "t1"]).channels), range(2))

    assert cohort._on_worker(job, {"axflair": ["flair"]}, scan).result == [["flair", "t1"]] * 2
    assert "flair is missing" in cohort.run_cohort(job, [scan])[0].error
