/* Windows in a program that never calls MPI_Init. */
#include <mpi.h>
#include <stdio.h>

int main(void) {
    MPI_Session session;
    MPI_Group world;
    MPI_Comm comm;
    MPI_Request request;
    MPI_Win win;
    int rank, ranks, *mine, theirs = -1;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Alloc_mem(sizeof *mine, MPI_INFO_NULL, &mine);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &world);
    MPI_Comm_create_from_group(world, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);

    int right = (rank + 1) % ranks;
    *mine = rank;
    MPI_Win_create(mine, sizeof *mine, 1, MPI_INFO_NULL, comm, &win);
    MPI_Win_lock_all(0, win);
    MPI_Rget(&theirs, 1, MPI_INT, right, 0, 1, MPI_INT, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);

    MPI_Free_mem(mine);
    MPI_Comm_free(&comm);
    MPI_Group_free(&world);
    MPI_Session_finalize(&session);
    if (rank == 0 && theirs == right) puts("1 cases passed");
    return theirs != right;
}
