import io
import sys

import pytest

from lipflap.cli.system import escape_unencodable_output, explain_system_errors


@pytest.mark.parametrize("library", ["libGL.so.1", "libgthread-2.0.so.0", "libglib-2.0.so.0"])
def test_a_slim_linux_is_told_what_to_install(library):
    with (
        pytest.raises(SystemExit, match=r"apt install libgl1 libglib2\.0-0$"),
        explain_system_errors(),
    ):
        raise ImportError(f"{library}: cannot open shared object file: No such file or directory")


def test_any_other_failed_import_is_not_hidden():
    with pytest.raises(ImportError, match="libother"), explain_system_errors():
        raise ImportError("libother.so.1: cannot open shared object file")


def test_a_name_that_a_windows_pipe_cannot_hold_is_printed_all_the_same(monkeypatch):
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    escape_unencodable_output()
    print("Wrote 顔.mp4", end="", flush=True)
    assert pipe.buffer.getvalue() == rb"Wrote \u9854.mp4"


@pytest.mark.parametrize(
    ("error", "library"),
    [  # as CPython, numpy's wrapper, llvmlite and torch word them
        (ImportError("DLL load failed while importing _framework_bindings: Échec."), "_framework"),
        (ImportError("\nOriginal error was: DLL load failed while importing _umath: "), "_umath"),
        (OSError("Could not find/load shared object file 'llvmlite.dll' from"), "llvmlite"),
        (OSError("Could not find/load shared object file: llvmlite.dll"), "llvmlite"),
        (OSError(22, r'No. Error loading "C:\lib\c10.dll" or one of its dependencies.'), "c10"),
    ],
)
def test_windows_without_the_visual_cpp_runtime_is_told_what_to_install(error, library):
    advice = rf"\Alipflap: .*{library}.*Visual C\+\+.*vc_redist.*\Z"
    with pytest.raises(SystemExit, match=advice), explain_system_errors():
        raise error


def test_any_other_os_error_is_not_hidden():
    with pytest.raises(FileNotFoundError), explain_system_errors():
        raise FileNotFoundError(2, "No such file or directory", "voice.dll")
