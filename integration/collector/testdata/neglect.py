"""The Python workloads of the collector's suite. Usage: neglect.py MODE [NUMBER...]"""

import ctypes
import os
import select
import subprocess
import sys
import threading
import time


def forget(burst, interval, more):
    # Popen tidies up after objects that were dropped, but not after these.
    kept = [subprocess.Popen(["true"]) for _ in range(burst)]
    print("burst")
    for _ in range(more):
        time.sleep(interval / 1000)
        kept.append(subprocess.Popen(["true"]))
    print("done")
    threading.Event().wait()


def answer(await_input):
    print("ready")
    while True:
        await_input()
        os.write(1, os.read(0, 64))


def epoll():
    poller = select.epoll()
    poller.register(0, select.EPOLLIN)
    answer(poller.poll)


def futex():
    def await_input():
        while not select.select([0], [], [], 0)[0]:
            threading.Event().wait(0.5)

    answer(await_input)


def start_jobs(n, interval):
    """Start n children, every fifth of which fails."""
    jobs = []
    for i in range(n):
        want = int(i % 5 == 0)
        jobs.append((subprocess.Popen(["false" if want else "true"]), want))
        time.sleep(interval / 1000)
    print("holding")
    return jobs


def wait_in_order(jobs):
    lost = [0, 0]
    for job, want in jobs:
        # Popen.wait would report a lost status as 0.
        try:
            os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)
            lost[want] += job.wait() != want
        except ChildProcessError:
            lost[want] += 1
    print(f"lost {lost[0]} successes and {lost[1]} failures")


def batch(n, interval):
    slow = subprocess.Popen(["cat"])
    wait_in_order([(slow, 0)] + start_jobs(n - 1, interval))


def launch(n, interval):
    jobs = start_jobs(n, interval)
    sys.stdin.read()
    wait_in_order(jobs)


def failures():
    """Starts children that fail, until it has been unable to for a while."""
    jobs, refused = [], 0
    while refused < 20:
        try:
            jobs.append((subprocess.Popen(["false"]), 1))
        except BlockingIOError:
            refused += 1
        time.sleep(0.05)
    print("holding")
    while not select.select([0], [], [], 0.5)[0]:
        try:
            jobs.append((subprocess.Popen(["false"]), 1))
        except BlockingIOError:
            pass
    wait_in_order(jobs)


def sessions():
    """Its children lead sessions of their own, as daemons do."""
    jobs = [(subprocess.Popen([name], start_new_session=True), want) for want, name in enumerate(["true", "false"])]
    forked = os.fork()
    if forked == 0:
        os.setsid()
        os._exit(0)
    print("holding")
    sys.stdin.read()
    os.waitpid(forked, 0)
    wait_in_order(jobs)


def adopt():
    """Adopts an orphan a second until it reads a line, and holds a failed child of its own."""
    set_child_subreaper = 36
    ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0)
    own = subprocess.Popen(["false"])
    while not select.select([0], [], [], 1)[0]:
        subprocess.run(["sh", "-c", "sleep 0.1 &"], check=True)
    print("holding")
    sys.stdin.read()
    wait_in_order([(own, 1)])


def held_pipe():
    print("holding")
    try:
        subprocess.run("exec 3<&0; cat <&3 & exit 7", shell=True, check=True, capture_output=True)
        print("lost 0 successes and 1 failures")
    except subprocess.CalledProcessError as error:
        print(f"lost 0 successes and {int(error.returncode != 7)} failures")


globals()[sys.argv[1]](*map(int, sys.argv[2:]))
