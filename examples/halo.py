"""An MPI stencil in which rank 1 has three times its share of the cells.

    longpole run -o halo.rpdb -- mpiexec -n 2 python examples/halo.py
    longpole breakdown halo.rpdb

An ordinary profile of rank 0 blames MPI. The long pole is rank 1's `relax`. Needs mpi4py.
"""

import numpy as np
from mpi4py import MPI

import longpole

world = MPI.COMM_WORLD


def relax(cells):
    for _ in range(4):
        cells[1:-1] = (cells[:-2] + cells[2:]) / 2


def exchange_edges(cells):
    left, right = (world.rank - 1) % world.size, (world.rank + 1) % world.size
    world.Sendrecv(cells[1:2], left, recvbuf=cells[-1:], source=right)
    world.Sendrecv(cells[-2:-1], right, recvbuf=cells[:1], source=left)


def main():
    cells = np.linspace(0, 1, 1_000_000 * (3 if world.rank == 1 else 1))
    total = np.zeros(1)
    for _ in range(40):
        with longpole.region("step"):
            relax(cells)
            world.Allreduce(cells[:100].sum(keepdims=True), total)
            exchange_edges(cells)
    if world.rank == 0:
        print(f"total {total[0]:.6f}")


if __name__ == "__main__":
    main()
