/* What a window knows of itself: attributes, names, hints and handles; shared and dynamic memory. */
#include "harness.h"

static void *attribute(MPI_Win win, int key) {
    void *value;
    int found;
    MPI_Win_get_attr(win, key, &value, &found);
    CHECK(found);
    return value;
}

static MPI_Info info_with(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static bool has_hint(MPI_Win win, const char *key, const char *expected) {
    MPI_Info info;
    char value[64];
    int found;
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, key, sizeof value - 1, value, &found);
    MPI_Info_free(&info);
    return found && !strcmp(value, expected);
}

WINDOW_CASE(predefined_attributes_and_the_group) {
    const int flavors[] = {MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_CREATE,
                           MPI_WIN_FLAVOR_DYNAMIC};
    bool dynamic = w->flavor == DYNAMIC;
    CHECK(attribute(w->win, MPI_WIN_BASE) == (dynamic ? MPI_BOTTOM : w->mine));
    CHECK_EQUAL(*(MPI_Aint *)attribute(w->win, MPI_WIN_SIZE), dynamic ? 0 : WINDOW_BYTES);
    CHECK_EQUAL(*(int *)attribute(w->win, MPI_WIN_DISP_UNIT), 1);
    CHECK_EQUAL(*(int *)attribute(w->win, MPI_WIN_CREATE_FLAVOR), flavors[w->flavor]);
    CHECK_EQUAL(*(int *)attribute(w->win, MPI_WIN_MODEL), MPI_WIN_UNIFIED);

#ifndef MPI_ABI_VERSION
    CHECK(MPI_Win_f2c(MPI_Win_c2f(w->win)) == w->win);
#endif

    MPI_Group group, world;
    int likeness;
    MPI_Win_get_group(w->win, &group);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_compare(group, world, &likeness);
    CHECK_EQUAL(likeness, MPI_IDENT);
    MPI_Group_free(&group);
    MPI_Group_free(&world);
}

static int count_deletion(MPI_Win win, int key, void *deletions, void *state) {
    CHECK_EQUAL(*(MPI_Aint *)attribute(win, MPI_WIN_SIZE), WINDOW_BYTES);
    ++*(int *)deletions;
    return MPI_SUCCESS;
}

CASE(a_new_window_inherits_nothing_from_a_freed_one) {
    int key, deletions = 0;
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_deletion, &key, NULL);
    for (int round = 0; round < 4; round++) {
        Window own = open_window(ALLOCATE);
        char name[MPI_MAX_OBJECT_NAME];
        MPI_Errhandler handler;
        void *value;
        int length, found;
        MPI_Win_get_name(own.win, name, &length);
        MPI_Win_get_attr(own.win, key, &value, &found);
        MPI_Win_get_errhandler(own.win, &handler);
        CHECK(length == 0 && !found && handler == MPI_ERRORS_ARE_FATAL);
        MPI_Errhandler_free(&handler);

        MPI_Win_set_errhandler(own.win, MPI_ERRORS_RETURN);
        MPI_Win_set_name(own.win, "halo");
        MPI_Win_get_name(own.win, name, &length);
        CHECK(!strcmp(name, "halo"));
        if (round % 2) MPI_Win_set_attr(own.win, key, &deletions);
        if (round % 2) CHECK(attribute(own.win, key) == &deletions);
        close_window(&own);
        CHECK_EQUAL(deletions, (round + 1) / 2);
    }
    MPI_Win_free_keyval(&key);
}

CASE(hints_are_reported_and_honoured) {
    MPI_Info info = info_with("mpi_minimum_memory_alignment", "4096");
    MPI_Win win;
    char *base, *memory;
    MPI_Info_set(info, "accumulate_ordering", "rar,waw");
    MPI_Info_set(info, "accumulate_ops", "nonsense");
    MPI_Info_set(info, "unheard_of", "true");
    MPI_Win_allocate(24, 1, info, MPI_COMM_WORLD, &base, &win);
    MPI_Alloc_mem(24, info, &memory);
    CHECK((uintptr_t)base % 4096 == 0 && (uintptr_t)memory % 4096 == 0);
    CHECK(has_hint(win, "accumulate_ordering", "rar,waw") && has_hint(win, "accumulate_ops", "same_op_no_op"));
    CHECK(has_hint(win, "no_locks", "false") && !has_hint(win, "unheard_of", "true"));
    MPI_Info_free(&info);

    info = info_with("no_locks", "true");
    MPI_Win_set_info(win, info);
    CHECK(has_hint(win, "no_locks", "true") && has_hint(win, "accumulate_ordering", "rar,waw"));
    MPI_Info_free(&info);
    MPI_Free_mem(memory);
    MPI_Win_free(&win);
}

CASE(a_window_for_word_atomics_counts) {
    MPI_Info info = info_with("rma_word_atomics", "true");
    MPI_Win win;
    int64_t *counter, one = 1, old;
    MPI_Win_allocate(sizeof *counter, sizeof *counter, info, MPI_COMM_WORLD, &counter, &win);
    CHECK(has_hint(win, "rma_word_atomics", "true"));
    *counter = 0;
    MPI_Win_fence(0, win);
    MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 0, 0, MPI_SUM, win);
    MPI_Win_fence(0, win);
    CHECK(old < ranks && *counter == (rank == 0 ? ranks : 0));
    MPI_Win_free(&win);
    MPI_Info_free(&info);
}

CASE(each_target_has_its_own_size_and_unit) {
    MPI_Win win;
    int *base;
    MPI_Win_allocate(rank ? 64 * rank : 0, 4 * (rank + 1), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    MPI_Win_fence(0, win);
    if (right != 0) MPI_Put(&rank, 1, MPI_INT, right, 2, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    if (rank != 0) CHECK_EQUAL(base[2 * (rank + 1)], left);
    MPI_Win_free(&win);
}

/* All ranks are on one machine, whatever RMA_RANKS_PER_NODE pretends. */
CASE(a_shared_window_is_contiguous_across_the_physical_node) {
    MPI_Win win;
    MPI_Aint size;
    int *mine, *first, *theirs, unit;
    MPI_Win_allocate_shared(rank ? sizeof(int) : 0, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &mine, &win);
    CHECK_EQUAL(*(int *)attribute(win, MPI_WIN_CREATE_FLAVOR), MPI_WIN_FLAVOR_SHARED);
    MPI_Win_shared_query(win, MPI_PROC_NULL, &size, &unit, &first);
    CHECK(size == sizeof(int) && unit == sizeof(int));
    if (rank) *mine = rank;
    MPI_Win_fence(0, win);
    MPI_Accumulate(&(int){100}, 1, MPI_INT, 1, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    for (int owner = 1; owner < ranks; owner++) {
        MPI_Win_shared_query(win, owner, &size, &unit, &theirs);
        CHECK(theirs == first + owner - 1);
        CHECK_EQUAL(*theirs, owner == 1 ? 1 + 100 * ranks : owner);
    }
    MPI_Win_free(&win);
}

CASE(an_empty_share_of_a_noncontiguous_window_has_no_address) {
    MPI_Info info = info_with("alloc_shared_noncontig", "true");
    MPI_Win win;
    MPI_Aint size;
    int *base, unit;
    MPI_Win_allocate_shared(rank % 2 * sizeof(int), sizeof(int), info, MPI_COMM_WORLD, &base, &win);
    for (int owner = 0; owner < ranks; owner++) {
        MPI_Win_shared_query(win, owner, &size, &unit, &base);
        CHECK(owner % 2 ? size == sizeof(int) && base : size == 0 && !base);
    }
    MPI_Win_free(&win);
    MPI_Info_free(&info);
}

CASE(empty_regions_overlap_nothing) {
    Window own = open_window(DYNAMIC);
    char *inside = (char *)own.mine + 8, *places[] = {own.mine, inside, inside, NULL, NULL};
    for (int i = 0; i < LENGTH(places); i++) MPI_Win_attach(own.win, places[i], 0);
    for (int i = 0; i < LENGTH(places); i++) MPI_Win_detach(own.win, places[i]);
    MPI_Win_fence(0, own.win);
    MPI_Put(&rank, 1, MPI_INT, right, own.start[right], 1, MPI_INT, own.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, own.win);
    CHECK_EQUAL(*(int *)own.mine, left);
    close_window(&own);
}

CASE(detached_memory_can_be_attached_again) {
    Window own = open_window(DYNAMIC);
    for (int round = 1; round <= 3; round++) {
        MPI_Win_fence(0, own.win);
        MPI_Put(&round, 1, MPI_INT, right, own.start[right], 1, MPI_INT, own.win);
        MPI_Win_fence(0, own.win);
        CHECK_EQUAL(*(int *)own.mine, round);
        MPI_Win_detach(own.win, own.mine);
        MPI_Win_attach(own.win, own.mine, WINDOW_BYTES >> round);
    }
    close_window(&own);
}

CASE(many_windows_live_at_once) {
    enum { WINDOWS = 40 };
    MPI_Win wins[WINDOWS];
    int slots[WINDOWS] = {0};
    for (int i = 0; i < WINDOWS; i++)
        MPI_Win_create(&slots[i], sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &wins[i]);
    for (int i = 0; i < WINDOWS; i++) {
        MPI_Win_lock(MPI_LOCK_SHARED, right, 0, wins[i]);
        MPI_Put(&i, 1, MPI_INT, right, 0, 1, MPI_INT, wins[i]);
        MPI_Win_unlock(right, wins[i]);
        MPI_Win_free(&wins[i]);
        CHECK_EQUAL(slots[i], i);
    }
}

CASE(blocks_from_alloc_mem_do_not_overlap) {
    enum { BLOCKS = 300 };
    unsigned char *blocks[BLOCKS];
    int sizes[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) {
        sizes[i] = draw(1 << draw(18));
        MPI_Alloc_mem(sizes[i], MPI_INFO_NULL, &blocks[i]);
        memset(blocks[i], i % 256, sizes[i]);
    }
    for (int i = 0; i < BLOCKS; i++) {
        for (int j = 0; j < sizes[i]; j++) CHECK(blocks[i][j] == i % 256);
        MPI_Free_mem(blocks[i]);
    }
}

#if MPI_VERSION >= 4
CASE(large_displacement_units) {
    const MPI_Aint large = 1L << 33;
    MPI_Win wins[3];
    MPI_Aint size, unit;
    int own, *base, *found;
    MPI_Win_create_c(&own, sizeof own, large, MPI_INFO_NULL, MPI_COMM_WORLD, &wins[0]);
    MPI_Win_allocate_c(sizeof own, large, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &wins[1]);
    MPI_Win_allocate_shared_c(sizeof own, large, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &wins[2]);
    for (int i = 0; i < 3; i++) {
        MPI_Win_shared_query_c(wins[i], rank, &size, &unit, &found);
        CHECK(size == sizeof own && unit == large && found == attribute(wins[i], MPI_WIN_BASE));
        MPI_Win_free(&wins[i]);
    }
}
#endif
