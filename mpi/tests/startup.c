/* Starting and ending the engine. These cases are linked first, so nothing has started it yet. */
#include "harness.h"

/* Each rank of `comm` adds its number, from 1, to a counter on the first. */
static void sum_ranks_on(MPI_Comm comm) {
    MPI_Win win;
    int *total, me, members;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &members);
    MPI_Win_allocate(sizeof *total, sizeof *total, MPI_INFO_NULL, comm, &total, &win);
    *total = 0;
    MPI_Win_fence(0, win);
    MPI_Accumulate(&(int){me + 1}, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    CHECK_EQUAL(*total, me == 0 ? members * (members + 1) / 2 : 0);
    MPI_Win_free(&win);
}

CASE(alloc_mem_is_local_and_needs_no_window) {
    if (rank != 0) return;
    char *memory;
    MPI_Alloc_mem(100, MPI_INFO_NULL, &memory);
    CHECK(memory && (uintptr_t)memory % 16 == 0);
    memset(memory, 1, 100);
    MPI_Free_mem(memory);
}

CASE(a_rank_without_windows_joins_collectives) {
    MPI_Comm others;
    int word = rank == 0 ? 42 : 0;
    MPI_Comm_split(MPI_COMM_WORLD, rank == ranks - 1 ? MPI_UNDEFINED : 0, 0, &others);
    if (others != MPI_COMM_NULL) {
        sum_ranks_on(others);
        MPI_Comm_free(&others);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Bcast(&word, 1, MPI_INT, 0, MPI_COMM_WORLD);
    CHECK_EQUAL(word, 42);
}

CASE(windows_on_disjoint_communicators_then_on_the_world) {
    MPI_Comm half;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
    sum_ranks_on(half);
    if (rank % 2) sum_ranks_on(half);
    if (rank == 0) sum_ranks_on(MPI_COMM_SELF);
    sum_ranks_on(MPI_COMM_WORLD);
    MPI_Comm_free(&half);
}

CASE(the_library_is_in_use) {
    Window own = open_window(ALLOCATE);
    MPI_Info info;
    int length, found;
    MPI_Win_get_info(own.win, &info);
    MPI_Info_get_valuelen(info, "rma_word_atomics", &length, &found);
    CHECK(found);
    MPI_Info_free(&info);
    close_window(&own);
}

CASE(a_window_outlives_its_communicator) {
    MPI_Comm copy;
    MPI_Win win;
    int received = -1;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Win_create(&received, sizeof received, 1, MPI_INFO_NULL, copy, &win);
    MPI_Comm_free(&copy);
    /* The host may give the freed handle to a communicator with other ranks. */
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &copy);
    sum_ranks_on(copy);
    MPI_Comm_free(&copy);
    MPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, right, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK_EQUAL(received, left);
    MPI_Win_free(&win);
}

static int use_and_free(MPI_Comm comm, int key, void *value, void *state) {
    Window *w = value;
    MPI_Request request;
    int theirs = -1;
    MPI_Win_lock_all(0, w->win);
    MPI_Rget(&theirs, 1, MPI_INT, right, 0, 1, MPI_INT, w->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_unlock_all(w->win);
    CHECK_EQUAL(theirs, right);
    close_window(w);
    return MPI_SUCCESS;
}

/* This is how libraries clean up without a call by the program. */
CASE(a_window_is_usable_in_a_callback_of_finalize) {
    static Window kept;
    int key;
    kept = open_window(CREATE_OVER_ALLOC_MEM);
    *(int *)kept.mine = rank;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, use_and_free, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, &kept);
    MPI_Comm_free_keyval(&key);
}
