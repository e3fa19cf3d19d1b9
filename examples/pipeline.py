"""A log archiver: fetch shards from slow storage, index them, and pack them into one archive.

Sixteen threads fetch, so fetching has by far the biggest total, and an ordinary profile says to fix it.
But the fetchers run ahead and spend most of the run waiting for room in their queue. What sets the
run time is the one thread that compresses.

    longpole run -- python examples/pipeline.py
"""

import argparse
import io
import json
import queue
import random
import threading
import time
import zlib

import longpole

SHARDS = 48
FETCHERS = 16
ROUND_TRIP_SECONDS = 0.2


def make_shard():
    """About 400 kB of web server log, standing in for what the storage holds."""
    numbers = random.Random(0)
    pages = [
        f"/item/{page}?ref={page * 7919 % 1000}" for page in numbers.choices(range(5000), k=6000)
    ]
    lines = [
        f"10.0.{i % 251}.{i % 13} GET {page} 200 {i * 37 % 9000}" for i, page in enumerate(pages)
    ]
    return "\n".join(lines * 2).encode()


def fetch(shard, storage):
    time.sleep(ROUND_TRIP_SECONDS)
    return shard, storage


def index(shard, data):
    return {"shard": shard, "lines": data.count(b"\n") + 1, "crc": zlib.crc32(data)}


def pack(data, archive, level):
    archive.write(zlib.compress(data, level))


def fetcher(shards, storage, fetched):
    for shard in shards:
        fetched.put(fetch(shard, storage))


def packer(indexed, archive, level):
    while (data := indexed.get()) is not None:
        pack(data, archive, level)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--level", type=int, default=9, help="zlib's level of compression")
    level = parser.parse_args().level

    with longpole.region("set up"):
        storage, archive = make_shard(), io.BytesIO()
        fetched, indexed = queue.Queue(maxsize=8), queue.Queue(maxsize=4)
        threads = [
            threading.Thread(
                target=fetcher,
                args=(range(n, SHARDS, FETCHERS), storage, fetched),
                name=f"fetcher-{n}",
            )
            for n in range(FETCHERS)
        ]
        threads.append(
            threading.Thread(target=packer, args=(indexed, archive, level), name="packer")
        )
        for thread in threads:
            thread.start()

    entries = []
    for _ in range(SHARDS):
        shard, data = fetched.get()
        entries.append(index(shard, data))
        indexed.put(data)
    indexed.put(None)
    longpole.mark("all indexed")
    for thread in threads:
        thread.join()

    archive.write(json.dumps(entries).encode())
    print(f"packed {SHARDS} shards into {archive.tell():,} bytes")


if __name__ == "__main__":
    main()
