/* MPI_THREAD_MULTIPLE. */
#include <pthread.h>

#include "harness.h"

enum { THREADS = 3, ROUNDS = 40 };

typedef struct {
    int index;
    const Window *window;
    MPI_Comm comm;
} Worker;

static void run_workers(const Window *w, void *(*work)(void *)) {
    pthread_t threads[THREADS];
    Worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (Worker){i, w, MPI_COMM_NULL};
        if (!w) MPI_Comm_dup(MPI_COMM_WORLD, &workers[i].comm);
    }
    for (int i = 0; i < THREADS; i++) CHECK_EQUAL(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; !w && i < THREADS; i++) MPI_Comm_free(&workers[i].comm);
}

static void *use_own_windows(void *argument) {
    const Worker *worker = argument;
    for (int round = 0; round < 5; round++) {
        MPI_Win win;
        int *slot, value = round * THREADS + worker->index;
        MPI_Win_allocate(sizeof *slot, 1, MPI_INFO_NULL, worker->comm, &slot, &win);
        MPI_Win_fence(0, win);
        MPI_Put(&value, 1, MPI_INT, right, 0, 1, MPI_INT, win);
        MPI_Win_fence(0, win);
        CHECK_EQUAL(*slot, value);
        MPI_Win_free(&win);
    }
    return NULL;
}

/* First, so that the threads also race to start the engine. */
CASE(threads_create_windows_at_once) { run_workers(NULL, use_own_windows); }

/* Adds 1 to int 0 and to int `index + 1`, each time through a new datatype. */
static void *count_on_every_rank(void *argument) {
    const Worker *worker = argument;
    const Window *w = worker->window;
    for (int round = 0; round < ROUNDS * ranks; round++) {
        int target = round % ranks, ones[] = {1, 1}, old[2];
        MPI_Datatype pair;
        MPI_Request request;
        MPI_Type_vector(2, 1, worker->index + 1, MPI_INT, &pair);
        MPI_Type_commit(&pair);
        MPI_Rget_accumulate(ones, 2, MPI_INT, old, 2, MPI_INT, target, w->start[target], 1, pair, MPI_SUM,
                            w->win, &request);
        MPI_Type_free(&pair);
        if (round % 3 == 0) MPI_Win_flush(target, w->win);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(old[1] >= round / ranks);
    }
    return NULL;
}

PASSIVE_CASE(threads_share_a_window) {
    run_workers(w, count_on_every_rank);
    settle(w);
    int *counts = w->mine;
    for (int i = 0; i <= THREADS; i++) CHECK_EQUAL(counts[i], ranks * ROUNDS * (i == 0 ? THREADS : 1));
}
