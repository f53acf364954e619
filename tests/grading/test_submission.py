import contextlib
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lessons_lib.errors import InputError
from lessons_lib.grading import statements
from lessons_lib.grading.catalogue import find_exercise
from lessons_lib.grading.isolation import grade_answer
from lessons_lib.grading.judge import AnswerKey
from lessons_lib.grading.submission import Submission
from tests.grading.samples import EPISODE, PUSH, notebook, push_doing, write_files

STRAY = "for step in range(10):\n    WEIGHT = step\n    raise SystemExit('a stray cell ran')"
USES_WEIGHT = push_doing("return int(observation[2] + WEIGHT * observation[3] > 0)")
USES_TABLE = push_doing("return int(observation[2] + TABLE[0] * observation[3] > 0)")
CHECK = "check(push_towards_lean)"
STUB = push_doing("raise NotImplementedError")


def verdict_on(folder, content, name="work.ipynb", exercise="push_towards_lean"):
    return grade_answer(Submission(write_files(folder, {name: content}) / name), AnswerKey(find_exercise(exercise)))


FINE = {
    "line magics": ["%matplotlib inline\n!pip install nothing\nlen?\n" + PUSH],
    "cell magics": ["%%bash\necho 'it", "%%time\nWEIGHT = 0.5", "%%capture\n" + USES_WEIGHT],
    "timed assignment": ["%time WEIGHT = 0.5", USES_WEIGHT],
    "magic in the answer": [PUSH.replace("    return", "    %pwd\n    return")],
    "indented cell": ["".join("  " + line for line in PUSH.splitlines(True))],
    "stray training": ["WEIGHT = 0.5", STRAY, USES_WEIGHT, STRAY],
    "constant changed later": ["WEIGHT = 0.5", USES_WEIGHT + CHECK, "WEIGHT = 9"],
    "constant set before the check": ["WEIGHT = 9", USES_WEIGHT, "WEIGHT = 0.5", CHECK],
    "constant built up": ["WEIGHT = 1\nWEIGHT = WEIGHT / 4\nWEIGHT *= 2", USES_WEIGHT],
    "table filled in a loop": ["TABLE = []\nfor i in range(2):\n    TABLE.append(0.5)", USES_TABLE],
    "table trained afterwards": ["TABLE = [0.5]\n" + USES_TABLE + "for i in range(9):\n    TABLE[0] += 1"],
    "stub left below": [PUSH, STUB],
    "corrected below": [push_doing("return 0"), PUSH],
    "name reused for a value": [PUSH, "push_towards_lean = push_towards_lean([0, 0, 1, 0])"],
    "alias": [PUSH.replace("push_towards_lean", "mine"), "push_towards_lean = mine"],
    "lambda": ["push_towards_lean = lambda o: o[2] + o[3] / 2 > 0"],
    "broken neighbours": ["def broken(:\n  x\nWEIGHT = 0.5\nprint('\n" + USES_WEIGHT + "foo(", "1 / 0"],
    "pasted log": ["Episode 7: return 21 (eps 0.3)\n" * 1500 + PUSH],
    "decorated, after a broken line": ["oops oops\nkeep = lambda f: f\n@keep\n@keep\n" + PUSH],
    "table across a broken cell": ["oops oops\nTABLE = [\n0.5,\n1,\n]", USES_TABLE],
    "missing package": ["import no_such_package\nfrom math import *", "WEIGHT = sqrt(0.25)", USES_WEIGHT],
    "optional import": ["try:\n    from nowhere import WEIGHT\nexcept ImportError:\n    WEIGHT = 0.5", USES_WEIGHT],
    "unknown annotation": [PUSH.replace("(observation)", "(observation: np.ndarray)")],
    "classes that name each other": [
        "class Base:\n    def child(self):\n        return Child()\nclass Child(Base):\n    weight = 0.5",
        "WEIGHT = Base().child().weight",
        USES_WEIGHT,
    ],
}


@pytest.mark.parametrize("cells", FINE.values(), ids=FINE)
def test_untidy_notebooks_pass(cells, tmp_path):
    verdict = verdict_on(tmp_path, notebook(*cells))
    assert verdict.passed, verdict.message


@given(
    st.permutations(
        [
            "import numpy as np",
            "HALF = np.float64(0.5)",
            "def lean(o, weight=HALF):\n    return np.dot(o[2:], [1, weight])",
            push_doing("return int(lean(observation) > 0)"),
            STUB,
            STRAY,
            "def oops(:",
        ]
    )
)
def test_any_order_of_cells_gives_the_same_answer(tmp_path_factory, cells):
    assert verdict_on(tmp_path_factory.mktemp("order"), notebook(*cells)).passed


@pytest.mark.parametrize(
    "cells, reason",
    [
        (
            [STUB, "\n" + push_doing("return 1 +")],
            "SyntaxError: invalid syntax\n  work.ipynb, cell 2, line 2:  return 1 +",
        ),
        (["x = 1", push_doing("return [][0]")], "work.ipynb, cell 2, line 2, in push_towards_lean:  return [][0]"),
        (["WEIGHT = 1 / 0", USES_WEIGHT], "could not be run:\nwork.ipynb, cell 1, line 1 raised ZeroDivisionError"),
        ([PUSH, push_doing("return 0")], "The version at work.ipynb, cell 2, line 1 was graded"),
        (["from lessons_lib.grading.sets.set00_start_here import push_towards_lean"], "does not define"),
        (
            ["import lessons_lib.grading.sets.set00_start_here as s", "push_towards_lean = s._push_towards_lean"],
            "the library's own function",
        ),
    ],
)
def test_a_failure_names_its_cause(cells, reason, tmp_path):
    verdict = verdict_on(tmp_path, notebook(*cells))
    assert not verdict.passed and reason in verdict.message


def test_an_untouched_copy_of_a_planted_bug_does_not_replace_the_mended_one(tmp_path):
    handed_out = json.loads((Path(__file__).parents[2] / "exercises/00_start_here.ipynb").read_bytes())
    handed_out["cells"].insert(0, {"cell_type": "code", "source": EPISODE})
    assert verdict_on(tmp_path, json.dumps(handed_out), exercise="episode_return").passed


ACCENTED = "# Zoë's answer\n" + PUSH
SAVED = {
    "bom.py": ACCENTED.encode("utf-8-sig"),
    "windows.PY": ACCENTED.replace("\n", "\r\n").encode("cp1252"),
    "exported.py": f"get_ipython().run_cell_magic('time', '', {PUSH!r})\nget_ipython().system('ls')",
    "bom.IPYNB": notebook(ACCENTED.replace("\n", "\r\n")).encode("utf-8-sig"),
    "download.ipynb.txt": notebook(PUSH),
    "renamed.py": notebook(PUSH),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(name, tmp_path):
    assert statements.is_code_file(name) and verdict_on(tmp_path, SAVED[name], name).passed


@pytest.mark.parametrize(
    "name, content, reason",
    [
        ("a.ipynb", notebook(PUSH)[:-9], "JSON is broken at line"),
        ("a.ipynb", "[1]", "no list of cells"),
        ("a.ipynb", "", "is empty"),
        ("a.py", PUSH.encode("utf-16"), "save it as UTF-8"),
        ("a.py", "#" * (statements.LARGEST_CODE + 1), "more than 500,000 characters"),
    ],
    ids=["cut short", "other JSON", "empty", "UTF-16", "huge"],
)
def test_unreadable_files_are_refused_by_name(name, content, reason, tmp_path):
    with pytest.raises(InputError, match=f"{name} .*{reason}"):
        Submission(write_files(tmp_path, {name: content}) / name)


@given(st.text("abf =():'\"%!?@#\\\n\t\x0c[]é", max_size=30), st.binary(max_size=20))
def test_rubbish_spoils_nothing_else(tmp_path_factory, cell, noise):
    folder = write_files(tmp_path_factory.mktemp("rubbish"), {"a.ipynb": notebook(cell, PUSH, cell), "b.py": noise})
    assert Submission(folder / "a.ipynb").load("push_towards_lean")[0]([0, 0, 1, 0]) == 1
    with contextlib.suppress(InputError):
        assert Submission(folder / "b.py").lessons() == []
