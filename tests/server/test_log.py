import json
import sys

from helpers import command

WARNS = """
import warnings
from conceptlens.util.logs import take_over_logging

take_over_logging()
warnings.warn("Roe is no person's name")
"""


def test_a_warning_is_logged_without_its_words():
    done = command("-c", WARNS, program=[sys.executable])
    assert json.loads(done.stdout)["message"] == "UserWarning"
    assert "Roe" not in done.stdout + done.stderr
