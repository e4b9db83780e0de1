import sys

import pytest

from feedbench.errors import UserError
from feedbench.plugins import imported_libraries, load_function, source_digest


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(**modules):
        for name, text in modules.items():
            (tmp_path / f"{name}.py").write_text(text)

    return write


def test_the_libraries_and_the_digest_follow_the_users_own_imports(write):
    optional = "try:\n    import absent\nexcept ImportError:\n    pass\n"
    write(job=f"import os, numpy.linalg\nfrom job_data import x\n{optional}", job_data="def x():\n    import yaml\n")
    assert imported_libraries("job:make") == ["PyYAML", "numpy"]
    before = source_digest("job:make")
    write(job_data="x = 2\n")
    assert source_digest("job:make") != before


@pytest.mark.parametrize("check", [imported_libraries, load_function])
def test_a_missing_package_says_how_to_run_in_the_users_environment(write, check):
    write(needy="import needy_data\n", needy_data="import absent.transforms as T\n")
    with pytest.raises(UserError, match=r'imports absent, which is not installed in .*use "feedbench run" in place'):
        check("needy.py:make")


def test_a_script_that_reads_its_command_line_on_import_is_told_so(write):
    write(script="raise SystemExit(2)\n")
    with pytest.raises(UserError, match="__main__"):
        load_function("script:make")


def test_a_mistyped_module_is_not_called_a_missing_package(write):
    with pytest.raises(UserError, match='no module "trian"'):
        load_function("trian:make")
