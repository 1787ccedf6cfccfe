"""Run a command, and print its elapsed and CPU seconds, its peak memory in kB and its exit code.

This is a process of its own because a child's peak memory starts at its parent's, and the
benchmark holds the whole fake service.
"""

import os
import sys
import time

start_time = time.perf_counter()
redirect_action = (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)
child_pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[redirect_action])
_, status, usage = os.wait4(child_pid, 0)
kilobytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
cpu_seconds = usage.ru_utime + usage.ru_stime
print(time.perf_counter() - start_time, cpu_seconds, kilobytes, os.waitstatus_to_exitcode(status))
