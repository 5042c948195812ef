import ntpath
from pathlib import PureWindowsPath

import pytest

import jointrec_bayes as jr
from jointrec_bayes import errors


def test_a_warning_points_at_the_users_line_under_windows_paths(monkeypatch):
    monkeypatch.setattr(errors, "__file__", r"C:\lib\jointrec_bayes\errors.py")
    monkeypatch.setattr(errors, "Path", PureWindowsPath)
    monkeypatch.setattr(errors, "os", ntpath)
    inside = compile("warn('late', category)", r"C:\lib\jointrec_bayes\data\reading.py", "exec")
    with pytest.warns(jr.DataWarning) as caught:
        exec(inside, {"warn": errors.warn, "category": jr.DataWarning})
    assert caught[0].filename == __file__
