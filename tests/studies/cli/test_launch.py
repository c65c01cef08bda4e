"""Windows gives redirected output a code page, such as cp1252, that lacks much of what the commands print."""

import io
import signal
import sys

import pytest

from reachlens.studies.cli.launch import main
from reachlens.studies.source.reading import study_text


@pytest.fixture
def launch(monkeypatch):
    def run(*arguments, on_terminal=False):
        class Bytes(io.BytesIO):
            def isatty(self):
                return on_terminal

        streams = [io.TextIOWrapper(Bytes(), "cp1252", errors) for errors in ("strict", "backslashreplace")]
        with monkeypatch.context() as patched, pytest.raises(SystemExit) as ended:
            patched.setattr(signal, "signal", lambda *_: None)
            given = {"argv": ["reachlens", *arguments], "warnoptions": [], "stdout": streams[0], "stderr": streams[1]}
            for name, value in given.items():
                patched.setattr(sys, name, value)
            main()
        return ended.value.code, *(each.buffer.getvalue() for each in streams)

    return run


def test_a_study_that_is_shown_into_a_file_is_utf8(launch):
    with pytest.raises(UnicodeEncodeError):
        study_text("text").encode("cp1252")
    assert launch("show", "text") == (0, study_text("text").encode(), b"")


def test_a_redirected_error_is_utf8_too(launch):
    code, _, error = launch("show", "λ")
    assert (code, "λ" in error.decode()) == (2, True)


def test_a_terminal_keeps_its_encoding_and_gets_escapes_for_what_that_lacks(launch):
    assert launch("show", "text", on_terminal=True) == (0, study_text("text").encode("cp1252", "backslashreplace"), b"")
