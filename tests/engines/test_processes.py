import sys

import psutil

from feal.engines.flower import processes

DETACHES = """\
import socket, subprocess, sys, time
helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
print(helper.pid, flush=True)
with socket.create_server(("127.0.0.1", int(sys.argv[1]))):
    time.sleep(600)
"""


def test_a_program_ends_together_with_a_helper_that_it_detached(tmp_path):
    port = processes.free_port()
    command = [sys.executable, "-c", DETACHES, port]
    with processes.Program(command, processes.environment(), tmp_path / "log") as program:
        program.await_port(port)
        helper = psutil.Process(int(program.last_words()))
    assert not program.running()
    assert not helper.is_running()
