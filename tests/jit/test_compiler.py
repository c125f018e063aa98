import os
import subprocess
import sys

WALK = """
import random
import llamarail as lr
from tests.support.walks import byte_vocabulary, random_walk

print(random_walk(lr.regex("ab{2}"), byte_vocabulary(), random.Random(0), 9))
"""


def test_the_kernels_run_as_python_for_a_debugger(pytestconfig):
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    command = [sys.executable, "-c", WALK]
    assert subprocess.check_output(command, env=environment, cwd=pytestconfig.rootpath) == b"abb\n"
