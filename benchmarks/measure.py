import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor


def cpu_seconds(run):
    start = time.process_time()
    run()
    return time.process_time() - start


def process_cpu_seconds(pid):
    """Return the user and system time of another process, with all its threads."""
    with open(f"/proc/{pid}/stat") as stat:
        user, system = stat.read().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def side_by_side(run, baseline, rounds):
    """Return the median time of `run` and its median ratio to `baseline`. They alternate, to share any noise."""
    run()
    pairs = [(cpu_seconds(run), cpu_seconds(baseline)) for _ in range(rounds)]
    return statistics.median(ours for ours, _ in pairs), statistics.median(ours / theirs for ours, theirs in pairs)


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def memory_megabytes(field, pid="self"):
    """Return a figure from Linux's /proc: VmRSS is the memory in use now, and VmHWM is its peak."""
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


def table(header, rows):
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
