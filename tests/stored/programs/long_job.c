/* Two ranks that outlast --max-size. What a rank sends in a round is as large as the round's number. */
#include <mpi.h>
#include <roctx.h>
#include <unistd.h>

enum { ROUNDS = 1500 };
static char sent[ROUNDS], received[ROUNDS];

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request request;
        MPI_Status status;
        MPI_Irecv(received, ROUNDS, MPI_CHAR, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &request);
        if (rank == 1) {
            roctxRangePushA("slow");
            usleep(1000);
            roctxRangePop();
        }
        MPI_Send(sent, round, MPI_CHAR, !rank, 1, MPI_COMM_WORLD);
        MPI_Wait(&request, &status);
    }
    return MPI_Finalize();
}
