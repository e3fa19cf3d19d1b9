"""Programs of several processes, ranks or queues, with the parts of threaded.py."""

import multiprocessing
import sys

from threaded import FACTORS, compress, derive_key, download, query, upload

KERNELS = """
float spin(float x, int rounds) { while (rounds--) x = x * 0.999f + 0.001f; return x; }
kernel void simulate(global float *x, int rounds) { x[0] = spin(x[0], rounds); }
kernel void render(global float *x, int rounds) { x[1] = spin(x[1], rounds); }
"""


def fetch(item):
    download(0.12) if item % 3 == 0 else query(0.03)


def process_pool():
    with multiprocessing.Pool(3) as pool:
        for _ in range(10):
            pool.map(fetch, range(3), chunksize=1)


def produce(queue):
    for _ in range(12):
        compress(1_500_000)
        queue.put(b"block")


def process_pipeline():
    queue = multiprocessing.Queue()
    producer = multiprocessing.Process(target=produce, args=[queue])
    producer.start()
    for _ in range(12):
        queue.get()
        upload(0.06)
    producer.join()


def mpi_allreduce():
    from mpi4py import MPI

    for _ in range(15):
        download(0.1) if MPI.COMM_WORLD.rank else query(0.05)
        MPI.COMM_WORLD.allreduce(1)


def mpi_pipeline():
    from mpi4py import MPI

    for _ in range(15):
        if MPI.COMM_WORLD.rank == 0:
            derive_key(300_000)
            MPI.COMM_WORLD.send("key", 1)
        else:
            MPI.COMM_WORLD.recv()
            upload(0.04)


def opencl():
    import numpy as np
    import pyopencl as cl

    context = cl.create_some_context(interactive=False)
    kernels = {k.function_name: k for k in cl.Program(context, KERNELS).build().all_kernels()}
    data = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.ones(2, np.float32))

    def launch(queue, name, rounds, after=()):
        return kernels[name](
            queue, (1,), None, data, np.int32(rounds / FACTORS.get(name, 1)), wait_for=after
        )

    return cl.CommandQueue(context), cl.CommandQueue(context), launch


def opencl_overlap():
    queue, _, launch = opencl()
    for _ in range(15):
        done = launch(queue, "simulate", 60_000_000)
        download(0.04)
        done.wait()


def opencl_two_queues():
    first, second, launch = opencl()
    for _ in range(15):
        launch(second, "render", 15_000_000, [launch(first, "simulate", 60_000_000)])
    second.finish()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
