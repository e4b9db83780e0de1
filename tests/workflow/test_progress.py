import ctypes
import subprocess

from feedbench.terminal import output_to, tell
from feedbench.workflow.progress import Pace


def test_the_time_left_follows_the_finished_jobs_of_the_rule_and_how_many_run_at_once():
    pace = Pace()
    assert pace.seconds_left([60], [(60, 0)]) is None
    pace.record(cost=60, seconds=6)
    assert pace.seconds_left([60, 120], [(60, 0)]) == 6 + 12 + 6
    assert pace.seconds_left([60, 120], [(60, 0), (60, 4)]) == (6 + 12 + 6 + 2) / 2
    assert pace.seconds_left([], [(600, 10), (60, 0), (60, 99)]) == 50


def test_the_log_gets_what_native_code_and_children_print_and_the_user_what_is_told(tmp_path, capfd):
    with output_to(tmp_path / "log.txt"):
        ctypes.CDLL(None).write(2, b"native\n", 7)
        subprocess.run(["echo", "child"], check=True)
        tell("for the user")
    assert (tmp_path / "log.txt").read_text() == "native\nchild\n"
    assert capfd.readouterr().err == "for the user\n"
