"""The rules on what may import what."""

import subprocess
import sys


def test_the_core_loads_no_http_stack_and_every_public_name_exists():
    code = "from streamsig import *; from streamsig.signature import *; import sys; Transcoder('chat', 'claude'); "
    code += "assert not {'httpx', 'anyio', 'ijson', 'starlette'} & sys.modules.keys(); from streamsig.http import *"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
