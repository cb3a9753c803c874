"""mypy and pyright accept right programs and reject wrong ones."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
REJECTED = HERE / "type_checks" / "rejected.py"
FILES = [REJECTED, HERE / "type_checks" / "accepted.py", *HERE.parent.glob("examples/*.py")]


@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]],
    ids=["mypy", "pyright"],
)
def test_only_the_wrong_lines_are_rejected(checker):
    command = [sys.executable, "-m", *checker, *FILES]
    result = subprocess.run(command, capture_output=True, text=True, cwd=HERE.parent, check=False)
    found = re.findall(r"(\w+\.py):(\d+)(?::\d+ -|:) error", result.stdout)
    lines = enumerate(REJECTED.read_text().splitlines(), 1)
    expected = {(REJECTED.name, str(number)) for number, line in lines if line.endswith("# wrong")}
    assert set(found) == expected, result.stdout + result.stderr
