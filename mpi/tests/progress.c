/* Requests, and progress between the engine and the host. Most failures here are hangs. */
#include <sched.h>

#include "harness.h"

enum { GETS = 6, REQUESTS = GETS + 2 };

typedef enum { WAIT, WAIT_ALL, WAIT_ANY, WAIT_SOME, TEST, TEST_ALL, TEST_ANY, TEST_SOME, GET_STATUS, WAYS } Way;

/* One call towards completing `requests`, of which `first` is the first unfinished one. */
static void advance(Way way, MPI_Request *requests, MPI_Request *first) {
    MPI_Status statuses[REQUESTS];
    int done, index, indices[REQUESTS];
    switch (way) {
    case WAIT: MPI_Wait(first, statuses); break;
    case WAIT_ALL: MPI_Waitall(REQUESTS, requests, statuses); break;
    case WAIT_ANY: MPI_Waitany(REQUESTS, requests, &index, statuses); break;
    case WAIT_SOME: MPI_Waitsome(REQUESTS, requests, &done, indices, statuses); break;
    case TEST: MPI_Test(first, &done, statuses); break;
    case TEST_ALL: MPI_Testall(REQUESTS, requests, &done, statuses); break;
    case TEST_ANY: MPI_Testany(REQUESTS, requests, &index, &done, statuses); break;
    case TEST_SOME: MPI_Testsome(REQUESTS, requests, &done, indices, statuses); break;
    default:
        MPI_Request_get_status(*first, &done, statuses);
        if (done) MPI_Wait(first, statuses);
    }
    sched_yield();
}

PASSIVE_CASE(requests_complete_among_those_of_the_host) {
    for (int i = 0; i < GETS; i++) ((int *)w->mine)[i] = 100 * rank + i;
    settle(w);
    for (Way way = 0; way < WAYS; way++) {
        MPI_Request requests[REQUESTS];
        int found[GETS] = {0}, message = -1;
        MPI_Irecv(&message, 1, MPI_INT, left, way, MPI_COMM_WORLD, &requests[GETS]);
        for (int i = 0; i < GETS; i++) {
            MPI_Aint at = w->start[right] + i * sizeof(int);
            if (i % 2) MPI_Rget(&found[i], 1, MPI_INT, right, at, 1, MPI_INT, w->win, &requests[i]);
            else MPI_Rget_accumulate(NULL, 0, MPI_INT, &found[i], 1, MPI_INT, right, at, 1, MPI_INT, MPI_NO_OP,
                                     w->win, &requests[i]);
        }
        MPI_Isend(&rank, 1, MPI_INT, right, way, MPI_COMM_WORLD, &requests[GETS + 1]);
        for (int i = 0; i < REQUESTS; i++)
            while (requests[i] != MPI_REQUEST_NULL) advance(way, requests, &requests[i]);
        for (int i = 0; i < GETS; i++) CHECK_EQUAL(found[i], 100 * right + i);
        CHECK_EQUAL(message, left);
    }
}

PASSIVE_CASE(a_completed_request_frees_its_buffer) {
    enum { INTS = WINDOW_BYTES / 2 / sizeof(int) };
    int *buffer = malloc(INTS * sizeof(int));
    MPI_Aint at = w->start[right];
    MPI_Request request;
    for (int i = 0; i < INTS; i++) buffer[i] = i;
    MPI_Rput(buffer, INTS, MPI_INT, right, at, INTS, MPI_INT, w->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < INTS; i++) buffer[i] = INTS + i;
    MPI_Raccumulate(buffer, INTS, MPI_INT, right, at + WINDOW_BYTES / 2, INTS, MPI_INT, MPI_SUM, w->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    memset(buffer, 0xff, INTS * sizeof(int));
    settle(w);
    for (int i = 0; i < 2 * INTS; i++) CHECK_EQUAL(((int *)w->mine)[i], i);
    free(buffer);
}

CASE(requests_may_be_waited_for_after_their_window_is_freed) {
    Window own = open_window(CREATE);
    MPI_Request requests[2];
    int found[] = {-1, -1};
    MPI_Win_lock_all(0, own.win);
    MPI_Rget(&found[0], 1, MPI_INT, right, 0, 1, MPI_INT, own.win, &requests[0]);
    MPI_Rget(&found[1], 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, own.win, &requests[1]);
    MPI_Win_unlock_all(own.win);
    close_window(&own);
    CHECK(requests[0] != MPI_REQUEST_NULL && requests[1] != MPI_REQUEST_NULL);
    MPI_Waitall(2, requests, (MPI_Status[2]){0});
    CHECK(found[0] == 0 && found[1] == -1);
}

typedef enum { IN_BARRIER, IN_BROADCAST, IN_RECEIVE, IN_PROBE, IN_WAIT, IN_REDUCTION, COMPUTING, PLACES } Place;

/* Rank 1 stays in `place` until rank 0 comes there too; `expected` is what rank 0 has counted to. */
static void meet(const Window *w, Place place, int expected) {
    MPI_Request request;
    int word = 0;
    if (place == IN_BARRIER) MPI_Barrier(MPI_COMM_WORLD);
    else if (place == IN_BROADCAST) MPI_Bcast(&word, 1, MPI_INT, 0, MPI_COMM_WORLD);
    else if (place == IN_REDUCTION) MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    else if (place == COMPUTING) while (rank == 1 && *(volatile int *)w->mine < expected) continue;
    else if (rank == 0) MPI_Send(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    else if (rank == 1 && place == IN_WAIT) {
        MPI_Irecv(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (rank == 1) {
        MPI_Status status;
        if (place == IN_PROBE) MPI_Probe(0, 0, MPI_COMM_WORLD, &status);
        MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
        CHECK_EQUAL(status.MPI_SOURCE, 0);
    }
}

PASSIVE_CASE(a_target_serves_wherever_it_is) {
    enum { ROUNDS = 3 };
    for (Place place = 0; place < PLACES; place++) {
        for (int round = 0; rank == 0 && round < ROUNDS; round++) {
            int one = 1, old;
            MPI_Fetch_and_op(&one, &old, MPI_INT, 1, w->start[1], MPI_SUM, w->win);
            MPI_Win_flush(1, w->win);
            CHECK_EQUAL(old, place * ROUNDS + round);
        }
        meet(w, place, (place + 1) * ROUNDS);
    }
}

typedef enum { IN_FENCE, IN_WIN_WAIT, IN_WIN_TEST, IN_WIN_SYNC, IN_FLUSHES, IN_UNLOCKS, ENGINE_PLACES } EnginePlace;

/* Rank 0 stays in `place` until rank 1 comes there too. */
static void meet_in_the_engine(const Window *w, EnginePlace place) {
    MPI_Group other = group_of(rank == 0);
    int done = 0;
    if (place == IN_FENCE) {
        MPI_Win_fence(0, w->win);
    } else if (place == IN_WIN_SYNC) {
        MPI_Win_lock_all(0, w->win);
        if (rank == 1) MPI_Accumulate(&rank, 1, MPI_INT, 0, w->start[0], 1, MPI_INT, MPI_REPLACE, w->win);
        while (rank == 0 && *(int *)w->mine == 0) MPI_Win_sync(w->win);
        MPI_Win_unlock_all(w->win);
    } else if (place == IN_FLUSHES || place == IN_UNLOCKS) {
        int flag = place;
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
        if (rank == 1) MPI_Accumulate(&flag, 1, MPI_INT, 0, w->start[0], 1, MPI_INT, MPI_REPLACE, w->win);
        while (rank == 0 && done != flag) {
            MPI_Fetch_and_op(NULL, &done, MPI_INT, 0, w->start[0], MPI_NO_OP, w->win);
            if (place == IN_FLUSHES) MPI_Win_flush(0, w->win);
            else MPI_Win_unlock(0, w->win), MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
        }
        MPI_Win_unlock(0, w->win);
    } else if (rank == 0) {
        MPI_Win_post(other, 0, w->win);
        if (place == IN_WIN_WAIT) MPI_Win_wait(w->win);
        else while (!done) MPI_Win_test(w->win, &done);
    } else if (rank == 1) {
        MPI_Win_start(other, 0, w->win);
        MPI_Win_complete(w->win);
    }
    MPI_Group_free(&other);
}

/* Hosts send a long strided message in pieces, each of which needs the sender's progress. */
CASE(a_rank_waiting_in_the_engine_keeps_its_messages_moving) {
    enum { INTS = 1 << 18 };
    Window own = open_window(ALLOCATE);
    int *data = calloc(2 * INTS, sizeof(int));
    MPI_Datatype strided;
    MPI_Type_vector(INTS / 64, 64, 128, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    for (EnginePlace place = 0; place < ENGINE_PLACES; place++) {
        MPI_Request request = MPI_REQUEST_NULL;
        data[0] = rank == 0 ? place + 1 : 0;
        if (rank == 0) MPI_Isend(data, 1, strided, 1, 0, MPI_COMM_WORLD, &request);
        if (rank == 1) MPI_Recv(data, 1, strided, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) CHECK_EQUAL(data[0], place + 1);
        meet_in_the_engine(&own, place);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Type_free(&strided);
    free(data);
    close_window(&own);
}
