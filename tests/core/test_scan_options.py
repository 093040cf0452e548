from pathlib import Path

from vllint.core import scan_options


def test_the_stub_for_type_checkers_is_current():
    assert Path(scan_options.__file__ + "i").read_text() == scan_options.stub()
