import shutil
import sys

import pytest

from specdsl_environments.usercode import load_entry, own_modules


@pytest.mark.parametrize("helper", ["own_helper", "own_package.inner"])
@pytest.mark.parametrize("entry", ["entry", "random"])
def test_one_studys_modules_are_not_taken_for_anothers(tmp_path, entry, helper):
    standard = sys.modules["random"]
    for study in ("first", "second"):
        file = tmp_path / study / f"{helper.replace('.', '/')}.py"
        file.parent.mkdir(parents=True)
        file.write_text(f"NAME = {study!r}")
        (tmp_path / study / f"{entry}.py").write_text(f"from {helper} import NAME\ndef run(): return NAME")
        with own_modules():
            assert load_entry(f"{entry}.py:run", tmp_path / study)() == study
            shutil.rmtree(tmp_path / study)
        assert not {helper, "entry", "_study_random"} & sys.modules.keys()
    assert sys.modules["random"] is standard
