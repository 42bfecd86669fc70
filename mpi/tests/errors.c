/* Bad input: MPI's class through the right handler, a message with the cause, and no damage. */
#include <sys/mman.h>

#include "harness.h"

static void never_reduce(void *in, void *inout, int *count, MPI_Datatype *type) { abort(); }

PASSIVE_CASE(bad_operations_are_refused) {
    MPI_Win win = w->win;
    MPI_Aint at = w->start[rank];
    MPI_Datatype mixed, pair;
    MPI_Op own_op;
    int data[4] = {1, 1, 1, 1}, result[4];
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 4}, (MPI_Datatype[]){MPI_INT, MPI_FLOAT}, &mixed);
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_commit(&mixed);
    MPI_Type_commit(&pair);
    MPI_Op_create(never_reduce, 1, &own_op);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);

    CHECK_ERROR(MPI_Put(data, 1, MPI_INT, 99, at, 1, MPI_INT, win), MPI_ERR_RANK, "99");
    CHECK_ERROR(MPI_Put(data, 0, MPI_INT, 99, at, 0, MPI_INT, win), MPI_ERR_RANK, "99");
    CHECK_ERROR(MPI_Get(data, 1, MPI_INT, -99, at, 1, MPI_INT, win), MPI_ERR_RANK, "-99");
    CHECK_ERROR(MPI_Put(data, -3, MPI_INT, rank, at, -3, MPI_INT, win), MPI_ERR_COUNT, "-3");
    CHECK_ERROR(MPI_Put(data, 2, MPI_INT, rank, at, 1, MPI_INT, win), MPI_ERR_TYPE, "8 bytes");
    CHECK_ERROR(MPI_Put(data, 1, MPI_DATATYPE_NULL, rank, at, 1, MPI_INT, win), MPI_ERR_TYPE, "null");
    CHECK_ERROR(MPI_Put(NULL, 1, MPI_INT, rank, at, 1, MPI_INT, win), MPI_ERR_BUFFER, "null");
    CHECK_ERROR(MPI_Get(NULL, 1, pair, rank, at, 2, MPI_INT, win), MPI_ERR_BUFFER, "null");
    CHECK_ERROR(MPI_Fetch_and_op(data, NULL, MPI_INT, rank, at, MPI_SUM, win), MPI_ERR_BUFFER, "null");
    CHECK_ERROR(MPI_Put(data, 2, MPI_INT, rank, at + WINDOW_BYTES - 4, 2, MPI_INT, win), MPI_ERR_RMA_RANGE,
                "out of range");
    CHECK_ERROR(MPI_Get(data, 1, MPI_INT, rank, at - 4, 1, MPI_INT, win), MPI_ERR_RMA_RANGE, "out of range");
    CHECK_ERROR(MPI_Accumulate(data, 1, MPI_INT, rank, at, 1, MPI_INT, own_op, win), MPI_ERR_OP, "predefined");
    CHECK_ERROR(MPI_Accumulate(data, 1, MPI_INT, rank, at, 1, MPI_INT, MPI_OP_NULL, win), MPI_ERR_OP, "predefined");
    CHECK_ERROR(MPI_Accumulate(data, 1, MPI_FLOAT, rank, at, 1, MPI_FLOAT, MPI_BXOR, win), MPI_ERR_OP, "bxor");
    CHECK_ERROR(MPI_Accumulate(data, 1, mixed, rank, at, 1, mixed, MPI_SUM, win), MPI_ERR_TYPE, "one predefined");
    CHECK_ERROR(MPI_Accumulate(data, 1, MPI_INT, rank, at, 1, MPI_FLOAT, MPI_SUM, win), MPI_ERR_TYPE,
                "one predefined");
    CHECK_ERROR(MPI_Fetch_and_op(data, result, pair, rank, at, MPI_SUM, win), MPI_ERR_TYPE, "predefined");
    CHECK_ERROR(MPI_Compare_and_swap(data, data, result, MPI_DOUBLE, rank, at, win), MPI_ERR_TYPE, "integers");
    CHECK_ERROR(MPI_Rput(data, 1, MPI_INT, rank, at, 1, MPI_INT, win, NULL), MPI_ERR_ARG, "null");

    /* An origin may learn that a dynamic window's memory is not attached only from the target. */
    int code = MPI_Put(data, 2, MPI_INT, right, w->start[right] + WINDOW_BYTES - 4, 2, MPI_INT, win);
    CHECK_ERROR(code ? code : MPI_Win_flush(right, win), MPI_ERR_RMA_RANGE, "out of range");

    CHECK_EQUAL(MPI_Put(data, 1, MPI_INT, right, w->start[right] + 4, 1, MPI_INT, win), MPI_SUCCESS);
    settle(w);
    for (int i = 0; i < WINDOW_BYTES / 4; i++) CHECK_EQUAL(((int *)w->mine)[i], i == 1);
    MPI_Op_free(&own_op);
    MPI_Type_free(&mixed);
    MPI_Type_free(&pair);
}

WINDOW_CASE(calls_out_of_order_are_refused) {
    MPI_Win win = w->win;
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Put(&rank, 1, MPI_INT, right, w->start[right], 1, MPI_INT, win), MPI_ERR_RMA_SYNC, "MPI_Put");
    CHECK_ERROR(MPI_Win_unlock(right, win), MPI_ERR_RMA_SYNC, "MPI_Win_unlock");
    CHECK_ERROR(MPI_Win_unlock_all(win), MPI_ERR_RMA_SYNC, "MPI_Win_unlock_all");
    CHECK_ERROR(MPI_Win_flush(right, win), MPI_ERR_RMA_SYNC, "MPI_Win_flush");
    CHECK_ERROR(MPI_Win_complete(win), MPI_ERR_RMA_SYNC, "MPI_Win_complete");
    CHECK_ERROR(MPI_Win_wait(win), MPI_ERR_RMA_SYNC, "MPI_Win_wait");
    CHECK_ERROR(MPI_Win_lock(-5, right, 0, win), MPI_ERR_LOCKTYPE, "-5");
    CHECK_ERROR(MPI_Win_lock(MPI_LOCK_SHARED, 99, 0, win), MPI_ERR_RANK, "99");
    CHECK_ERROR(MPI_Win_fence(1 << 28, win), MPI_ERR_ASSERT, "0x10000000");
    CHECK_ERROR(MPI_Win_post(MPI_GROUP_NULL, 0, win), MPI_ERR_GROUP, "MPI_GROUP_NULL");

    CHECK_EQUAL(MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win), MPI_SUCCESS);
    CHECK_ERROR(MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win), MPI_ERR_RMA_SYNC, "MPI_Win_lock");
    CHECK_ERROR(MPI_Win_start(MPI_GROUP_EMPTY, 0, win), MPI_ERR_RMA_SYNC, "MPI_Win_start");
    CHECK_ERROR(MPI_Win_free(&win), MPI_ERR_RMA_SYNC, "MPI_Win_free");
    CHECK(win == w->win);
    CHECK_EQUAL(MPI_Win_unlock(right, win), MPI_SUCCESS);
}

WINDOW_CASE(bad_attachments_are_refused) {
    int elsewhere;
    MPI_Win_set_errhandler(w->win, MPI_ERRORS_RETURN);
    if (w->flavor != DYNAMIC) {
        CHECK_ERROR(MPI_Win_attach(w->win, &elsewhere, 4), MPI_ERR_RMA_FLAVOR, "dynamic");
        return;
    }
    CHECK_ERROR(MPI_Win_attach(w->win, (char *)w->mine + 8, 8), MPI_ERR_RMA_ATTACH, "overlap");
    CHECK_ERROR(MPI_Win_attach(w->win, &elsewhere, -4), MPI_ERR_SIZE, "-4");
    CHECK_ERROR(MPI_Win_detach(w->win, &elsewhere), MPI_ERR_RMA_ATTACH, "attached");
}

static int handled_class;
static MPI_Win handled_window;
static void note_error(MPI_Win *win, int *code, ...) {
    handled_window = *win;
    MPI_Error_class(*code, &handled_class);
}

CASE(errors_reach_the_handler_of_their_window) {
    MPI_Errhandler handler;
    MPI_Group stranger = group_of(right);
    MPI_Win win;
    MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, MPI_COMM_SELF, &win);
    MPI_Win_create_errhandler(note_error, &handler);
    MPI_Win_set_errhandler(win, handler);
    MPI_Errhandler_free(&handler);
    CHECK_ERROR(MPI_Win_start(stranger, 0, win), MPI_ERR_GROUP, "no part in the window");
    CHECK(handled_window == win && handled_class == MPI_ERR_GROUP);
    MPI_Win_free(&win);
    MPI_Group_free(&stranger);
}

CASE(calls_without_a_window_raise_on_the_communicator) {
    MPI_Win win;
    void *base;
    int local;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Win_fence(0, MPI_WIN_NULL), MPI_ERR_WIN, "null");
    CHECK_ERROR(MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_NULL, &win), MPI_ERR_COMM, "intracommunicator");
    CHECK_ERROR(MPI_Win_create(&local, 4, 0, MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_ERR_DISP, "unit 0");
    CHECK_ERROR(MPI_Alloc_mem(-1, MPI_INFO_NULL, &base), MPI_ERR_SIZE, "-1");
    CHECK_ERROR(MPI_Alloc_mem(1L << 60, MPI_INFO_NULL, &base), MPI_ERR_NO_MEM, "memory");
    CHECK_ERROR(MPI_Free_mem(&local), MPI_ERR_BASE, "MPI_Free_mem");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}

CASE(a_window_that_fails_on_one_rank_fails_on_all) {
    /* To the CPU, a GPU's memory looks like this: reserved addresses that it may not touch. */
    void *device = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *base;
    bool culprit = rank == 1;
    MPI_Win win;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Win_create(device, culprit ? 4096 : 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win),
                culprit ? MPI_ERR_BUFFER : MPI_ERR_OTHER, "GPU");
    CHECK_ERROR(MPI_Win_allocate(culprit ? -8 : 8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win),
                culprit ? MPI_ERR_SIZE : MPI_ERR_OTHER, "-8");
    CHECK_ERROR(MPI_Win_allocate_shared(culprit ? -8 : 8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win),
                culprit ? MPI_ERR_SIZE : MPI_ERR_OTHER, "-8");
    CHECK_ERROR(MPI_Win_allocate(culprit ? 1L << 50 : 8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win),
                MPI_ERR_NO_MEM, "memory");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    munmap(device, 4096);
}
