/* Makes a mistake under the default error handler, which must print the cause and end the job. */
#include <mpi.h>

int main(int argc, char **argv) {
    MPI_Win win;
    int *slot;
    MPI_Init(&argc, &argv);
    MPI_Win_allocate(sizeof *slot, sizeof *slot, MPI_INFO_NULL, MPI_COMM_WORLD, &slot, &win);
    MPI_Win_fence(0, win);
    MPI_Put(&argc, 1, MPI_INT, 0, 5, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
