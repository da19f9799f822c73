import multiprocessing
import os
import subprocess
import time

CHILD = "/programs/child"
jobs = []  # Python reaps a Popen that nothing refers to when it starts the next.
for _ in range(4):
    jobs.append(subprocess.Popen([CHILD]))
    jobs[-1].wait()  # FIX

    jobs.append(subprocess.Popen([CHILD]))
    jobs[-1].kill()
    jobs[-1].wait()  # FIX

    pid = os.fork()
    if pid == 0:
        os.execv(CHILD, [CHILD])
    os.waitpid(pid, 0)  # FIX

# Starting a Process reaps those that have ended, so these end together.
go = multiprocessing.Event()
workers = [multiprocessing.Process(target=go.wait) for _ in range(4)]
for worker in workers:
    worker.start()
go.set()
for worker in workers:  # FIX
    worker.join()  # FIX

print("done", flush=True)
time.sleep(3600)
