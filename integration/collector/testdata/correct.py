"""Correct programs that a collector could mistake for leakers. Usage: correct.py MODE [NUMBER...]"""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
import time

# Longer than a collector leaves a zombie with evidence.
LATE = 12


def sweep(checks, seconds):
    jobs = []
    for i in range(checks):
        jobs.append(subprocess.Popen(["false" if i % 10 else "true"]))
        time.sleep(seconds / checks)
    return f"{sum(job.wait() != 0 for job in jobs)} failures"


def leases():
    async def lateness():
        start = time.monotonic()
        await asyncio.sleep(LATE)
        return time.monotonic() - start - LATE

    # A timeout that a stop has restarted is late by 7 s or more.
    worst = max(asyncio.run(lateness()) for _ in range(2))
    return "on time" if worst < 3 else f"{worst:.1f} s late"


def busy_reaper():
    reaped = []
    signal.signal(signal.SIGCHLD, lambda *_: reaped.append(os.waitpid(-1, os.WNOHANG)))
    holder = sqlite3.connect("/tmp/reaper.db")
    holder.execute("begin exclusive")
    try:
        sqlite3.connect("/tmp/reaper.db", timeout=LATE + 6).execute("begin exclusive")
    except sqlite3.OperationalError:
        time.sleep(0.1)
    return f"{len(reaped)} reaped"


def blocked_sigchld():
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("os.wait() hangs"))
    subprocess.Popen(["sleep", "1000"])
    time.sleep(LATE + 6)
    if signal.SIGCHLD not in signal.sigpending():
        return "no signal"
    signal.alarm(3)
    os.wait()
    signal.alarm(0)
    return "1 reaped"


def reaper_on_a_timer():
    restarts = 0
    for _ in range(2):
        subprocess.run(["sh", "-c", "(sleep 0.3; exit 3) &"], start_new_session=True, check=True)
        time.sleep(LATE)
        try:
            restarts += os.waitpid(-1, os.WNOHANG)[1] != 0
        except ChildProcessError:
            pass
    return f"{restarts} restarts"


print("ready")
print("result:", globals()[sys.argv[1]](*map(int, sys.argv[2:])))
sys.stdin.read()
