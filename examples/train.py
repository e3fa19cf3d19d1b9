"""A training loop in NumPy, whose batches are decoded by worker processes.

    longpole run -o train.rpdb -- python examples/train.py --workers 1

With one worker the model waits for its data. With four, the long pole moves to the model.
"""

import argparse
import multiprocessing
import os
import time

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import longpole

STEPS, WIDTH, READ_SECONDS, MODEL_SECONDS = 30, 256, 0.08, 0.025


def read_batch(number):
    time.sleep(READ_SECONDS)  # It stands in for remote storage.
    return np.random.default_rng(number).standard_normal((64, WIDTH))


def gradient(weights, batch):
    return batch.T @ (np.tanh(batch @ weights) - batch) / len(batch)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=1)
    weights = np.zeros((WIDTH, WIDTH))
    with multiprocessing.get_context("fork").Pool(parser.parse_args().workers) as pool:
        batches = pool.imap(read_batch, range(STEPS))
        for _ in range(STEPS):
            with longpole.region("step"):
                with longpole.region("data"):
                    batch = next(batches)
                with longpole.region("model"):
                    # A fixed time, so that the example tells the same story on any machine.
                    until = time.perf_counter() + MODEL_SECONDS
                    while time.perf_counter() < until:
                        weights -= 0.01 * gradient(weights, batch)
        pool.close()
        pool.join()


if __name__ == "__main__":
    main()
