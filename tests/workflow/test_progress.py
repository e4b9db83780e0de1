import ctypes
import subprocess

from feedbench.terminal import output_to, tell
from feedbench.workflow.progress import Pace, Work


def test_the_time_left_follows_the_pace_of_each_rule():
    pace, screen, figure = Pace(), Work("screen", 60, 1), Work("figure", 20, 0.5)
    assert pace.seconds_for([screen]) is None
    pace.record(screen, 6)
    assert pace.seconds_for([screen, screen, figure]) == 6 + 6 + 1
    pace.record(figure, 10)
    assert pace.seconds_for([screen, figure]) == 6 + 5


def test_the_log_gets_what_native_code_and_children_print_and_the_user_what_is_told(tmp_path, capfd):
    with output_to(tmp_path / "log.txt"):
        ctypes.CDLL(None).write(2, b"native\n", 7)
        subprocess.run(["echo", "child"], check=True)
        tell("for the user")
    assert (tmp_path / "log.txt").read_text() == "native\nchild\n"
    assert capfd.readouterr().err == "for the user\n"
