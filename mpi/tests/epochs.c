/* Synchronisation. */
#include "harness.h"

enum { ROUNDS = 20 };

static void put_int(const Window *w, const int *value, int target) {
    MPI_Put(value, 1, MPI_INT, target, w->start[target], 1, MPI_INT, w->win);
}

WINDOW_CASE(fences_with_every_assertion) {
    for (int round = 1; round <= ROUNDS; round++) {
        int value = round * ranks + rank, theirs = -1;
        MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
        put_int(w, &value, right);
        MPI_Win_fence(MPI_MODE_NOSTORE | MPI_MODE_NOPUT, w->win);
        MPI_Get(&theirs, 1, MPI_INT, right, w->start[right], 1, MPI_INT, w->win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
        CHECK_EQUAL(*(int *)w->mine, round * ranks + left);
        CHECK_EQUAL(theirs, value);
    }
}

/* The groups are freed every round, so the host gives their handles to other ranks' groups. */
WINDOW_CASE(post_and_start_with_changing_groups) {
    for (int round = 1; round <= ROUNDS; round++) {
        int target = (rank + round) % ranks, origin = (rank + ROUNDS * ranks - round) % ranks, done = 0;
        MPI_Group origins = group_of(origin), targets = group_of(target);
        MPI_Win_post(origins, 0, w->win);
        MPI_Win_start(targets, 0, w->win);
        MPI_Group_free(&origins);
        MPI_Group_free(&targets);
        int value = round * ranks + rank;
        put_int(w, &value, target);
        MPI_Win_complete(w->win);
        if (round % 5) MPI_Win_wait(w->win);
        else while (!done) MPI_Win_test(w->win, &done);
        CHECK_EQUAL(*(int *)w->mine, round * ranks + origin);
    }
}

WINDOW_CASE(post_and_start_with_empty_groups_and_without_checks) {
    MPI_Win_post(MPI_GROUP_EMPTY, 0, w->win);
    MPI_Win_start(MPI_GROUP_EMPTY, 0, w->win);
    MPI_Win_complete(w->win);
    MPI_Win_wait(w->win);

    MPI_Group everyone;
    MPI_Win_get_group(w->win, &everyone);
    MPI_Win_post(everyone, MPI_MODE_NOCHECK, w->win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_start(everyone, MPI_MODE_NOCHECK, w->win);
    put_int(w, &rank, right);
    MPI_Win_complete(w->win);
    MPI_Win_wait(w->win);
    CHECK_EQUAL(*(int *)w->mine, left);
    MPI_Group_free(&everyone);
}

WINDOW_CASE(exclusive_locks_exclude) {
    int count;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win);
        MPI_Get(&count, 1, MPI_INT, 0, w->start[0], 1, MPI_INT, w->win);
        MPI_Win_flush(0, w->win);
        count++;
        put_int(w, &count, 0);
        MPI_Win_unlock(0, w->win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, MPI_MODE_NOCHECK, w->win);
    MPI_Get(&count, 1, MPI_INT, 0, w->start[0], 1, MPI_INT, w->win);
    MPI_Win_unlock(0, w->win);
    CHECK_EQUAL(count, ranks * ROUNDS);
}

WINDOW_CASE(a_lock_may_follow_a_fence_and_be_on_nobody) {
    MPI_Win_fence(0, w->win);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, MPI_PROC_NULL, 0, w->win);
    MPI_Win_flush_local_all(w->win);
    MPI_Win_unlock(MPI_PROC_NULL, w->win);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, w->win);
    put_int(w, &rank, right);
    MPI_Win_unlock(right, w->win);
    MPI_Win_lock(MPI_LOCK_SHARED, MPI_PROC_NULL, 0, w->win);
    MPI_Win_flush_all(w->win);
    MPI_Win_unlock(MPI_PROC_NULL, w->win);
    MPI_Win_fence(0, w->win);
    CHECK_EQUAL(*(int *)w->mine, left);
}
