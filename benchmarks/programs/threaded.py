"""Threaded programs whose parts can really be made faster: python threaded.py NAME [PART=FACTOR].

Computing is zlib and hashlib, which release the GIL, or pure Python, which holds it. Sleeps stand
in for a network. A faster part does that much less of the same work.
"""

import hashlib
import queue
import random
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

FACTORS = {name: float(factor) for name, _, factor in (a.partition("=") for a in sys.argv[2:])}
DATA = memoryview(bytes(random.Random(0).choices(b"abcdefgh", k=40_000)) * 50)


def amount(size):
    return size / FACTORS.get(sys._getframe(1).f_code.co_name, 1)


def download(seconds):
    time.sleep(amount(seconds))


def upload(seconds):
    time.sleep(amount(seconds))


def query(seconds):
    time.sleep(amount(seconds))


def compress(size):
    zlib.compress(DATA[: int(amount(size))], 6)


def derive_key(rounds):
    hashlib.pbkdf2_hmac("sha256", b"password", b"salt", max(1, int(amount(rounds))))


def parse(items):
    total = 0
    for item in range(int(amount(items))):
        total += item * item % 7


def together(*functions):
    threads = [threading.Thread(target=function) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def stages(count, *works, room=4):
    queues = [queue.Queue(room) for _ in works]

    def stage(index):
        for _ in range(count):
            if index:
                queues[index - 1].get()
            works[index]()
            if index + 1 < len(works):
                queues[index].put(None)

    together(*(lambda index=index: stage(index) for index in range(len(works))))


def pipeline():
    stages(30, lambda: download(0.02), lambda: compress(500_000), lambda: upload(0.008))


def small_buffer():
    bursts = iter([0.002, 0.002, 0.002, 0.07] * 10)
    stages(40, lambda: download(next(bursts)), lambda: upload(0.018), room=1)


def fork_join():
    for _ in range(5):
        together(lambda: download(0.16), lambda: query(0.11), lambda: compress(600_000))
        upload(0.03)


def thread_pool():
    with ThreadPoolExecutor(4) as pool:
        for _ in pool.map(lambda _: (download(0.05), query(0.02)), range(48)):
            compress(30_000)


def bulk_synchronous():
    barrier = threading.Barrier(3)

    def rank(number):
        for step in range(12):
            download(0.06 if step % 3 == number else 0.02)
            query(0.01 * number)
            barrier.wait()

    together(*(lambda number=number: rank(number) for number in range(3)))


def hot_lock():
    lock = threading.Lock()

    def client():
        for _ in range(12):
            download(0.025)
            with lock:
                query(0.018)

    together(*[client] * 4)


def quiet_lock():
    lock = threading.Lock()

    def client(work, seconds):
        for _ in range(40):
            work(seconds)
            with lock:
                query(0.001)

    together(lambda: client(download, 0.02), lambda: client(upload, 0.011))


def prefetch():
    with ThreadPoolExecutor(1) as loader:
        batch = loader.submit(download, 0.06)
        for _ in range(14):
            batch.result()
            batch = loader.submit(download, 0.06)
            derive_key(100_000)


def two_cores():
    together(lambda: derive_key(3_000_000), lambda: [compress(2_000_000) for _ in range(3)])


def interpreter_bound():
    together(lambda: parse(8_000_000), lambda: [(parse(300_000), upload(0.01)) for _ in range(10)])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
