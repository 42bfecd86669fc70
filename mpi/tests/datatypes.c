/* Derived datatypes. The host's MPI_Pack and MPI_Unpack say which bytes each one means. */
#include "harness.h"

enum { TYPES_PER_FLAVOR = 60, SPAN = 1 << 15, MOST_BLOCKS = 4, CONSTRUCTORS = 12 };

static MPI_Aint extent_of(MPI_Datatype type) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    return extent;
}

static MPI_Datatype random_array(MPI_Datatype inner, bool distributed) {
    int dimensions = 1 + draw(3), order = draw(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN, processes = 1;
    int sizes[3], subsizes[3], starts[3], distributions[3], blocks[3], grid[3];
    for (int i = 0; i < dimensions; i++) {
        sizes[i] = 3 + draw(3);
        subsizes[i] = 1 + draw(sizes[i]);
        starts[i] = draw(sizes[i] - subsizes[i] + 1);
        distributions[i] = (int[]){MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_NONE}[draw(3)];
        blocks[i] = distributions[i] == MPI_DISTRIBUTE_CYCLIC && draw(2) ? 2 : MPI_DISTRIBUTE_DFLT_DARG;
        processes *= grid[i] = distributions[i] == MPI_DISTRIBUTE_NONE ? 1 : 1 + draw(2);
    }
    MPI_Datatype type;
    if (distributed)
        MPI_Type_create_darray(processes, draw(processes), dimensions, sizes, distributions, blocks, grid,
                               order, inner, &type);
    else
        MPI_Type_create_subarray(dimensions, sizes, subsizes, starts, order, inner, &type);
    return type;
}

/* A type of ints, `depth` constructors deep, in which no int appears twice. */
static MPI_Datatype random_type(int depth) {
    if (depth == 0) return MPI_INT;
    MPI_Datatype inner = random_type(depth - 1), type, members[MOST_BLOCKS];
    MPI_Aint extent = extent_of(inner), lower, bytes[MOST_BLOCKS];
    int count = 1 + draw(MOST_BLOCKS), length = 1 + draw(3), stride = length + draw(3);
    int lengths[MOST_BLOCKS], places[MOST_BLOCKS], turn = draw(count);
    for (int i = 0; i < count; i++) {
        lengths[i] = i == 0 ? length : draw(length + 1);
        places[i] = (i + turn) % count * (stride + 1) + draw(2) - 2;
        bytes[i] = places[i] * extent;
        members[i] = inner;
    }
    switch (draw(CONSTRUCTORS)) {
    case 0: MPI_Type_contiguous(count, inner, &type); break;
    case 1: MPI_Type_vector(count, length, stride, inner, &type); break;
    case 2: MPI_Type_create_hvector(count, length, -stride * extent, inner, &type); break;
    case 3: MPI_Type_indexed(count, lengths, places, inner, &type); break;
    case 4: MPI_Type_create_hindexed(count, lengths, bytes, inner, &type); break;
    case 5: MPI_Type_create_indexed_block(count, length, places, inner, &type); break;
    case 6: MPI_Type_create_hindexed_block(count, length, bytes, inner, &type); break;
    case 7: MPI_Type_create_struct(count, lengths, bytes, members, &type); break;
    case 8: MPI_Type_dup(inner, &type); break;
    case 9:
        MPI_Type_get_extent(inner, &lower, &extent);
        MPI_Type_create_resized(inner, lower - 4, extent + 12, &type);
        break;
    default: type = random_array(inner, draw(2));
    }
    if (inner != MPI_INT) MPI_Type_free(&inner);
    return type;
}

/* A committed type, `count` of which stay within SPAN / 2 bytes of their origin. */
static MPI_Datatype small_random_type(int count) {
    for (;;) {
        MPI_Datatype type = random_type(1 + draw(3));
        MPI_Aint lower, span;
        MPI_Type_get_true_extent(type, &lower, &span);
        MPI_Type_commit(&type);
        if (labs(lower) + span + count * extent_of(type) < SPAN / 2) return type;
        MPI_Type_free(&type);
    }
}

PASSIVE_CASE(random_types_move_the_bytes_that_the_host_packs) {
    enum { INTS = SPAN / sizeof(int), MIDDLE = INTS / 2 };
    static int source[INTS], zeros[INTS], packed[INTS], expected[INTS], found[INTS];
    MPI_Aint start = w->start[right], middle = start + SPAN / 2;
    for (int i = 0; i < INTS; i++) source[i] = i + 1;

    for (int round = 0; round < TYPES_PER_FLAVOR; round++) {
        int count = 1 + draw(3), bytes = 0, unpacked = 0;
        MPI_Datatype type = small_random_type(count);
        memset(expected, 0, SPAN);
        MPI_Pack(source + MIDDLE, count, type, packed, SPAN, &bytes, MPI_COMM_SELF);
        MPI_Unpack(packed, SPAN, &unpacked, expected + MIDDLE, count, type, MPI_COMM_SELF);
        int ints = bytes / sizeof(int);

        MPI_Put(zeros, INTS, MPI_INT, right, start, INTS, MPI_INT, w->win);
        MPI_Win_flush(right, w->win);
        MPI_Put(packed, ints, MPI_INT, right, middle, count, type, w->win);
        MPI_Win_flush(right, w->win);
        MPI_Get(found, INTS, MPI_INT, right, start, INTS, MPI_INT, w->win);
        MPI_Win_flush(right, w->win);
        CHECK(!memcmp(found, expected, SPAN));

        MPI_Get_accumulate(source + MIDDLE, count, type, found, ints, MPI_INT, right, middle, count, type,
                           MPI_SUM, w->win);
        MPI_Win_flush(right, w->win);
        CHECK(!memcmp(found, packed, bytes));

        memset(found, 0, SPAN);
        MPI_Get(found + MIDDLE, count, type, right, middle, count, type, w->win);
        MPI_Type_free(&type);
        MPI_Win_flush(right, w->win);
        for (int i = 0; i < INTS; i++) CHECK_EQUAL(found[i], 2 * expected[i]);
    }
}

PASSIVE_CASE(a_reused_handle_means_the_new_type) {
    enum { ROUNDS = 50, ROW = 64 };
    for (int stride = 1; stride <= ROUNDS; stride++) {
        MPI_Datatype pair;
        MPI_Type_vector(2, 1, stride, MPI_INT, &pair);
        MPI_Type_commit(&pair);
        MPI_Aint row = w->start[right] + stride * ROW * sizeof(int);
        MPI_Accumulate((const int[]){1, 1}, 2, MPI_INT, right, row, 1, pair, MPI_SUM, w->win);
        MPI_Win_flush_local(right, w->win);
        /* Bindings of other languages free types under the second name. */
        (stride % 2 ? MPI_Type_free : PMPI_Type_free)(&pair);
    }
    settle(w);
    int (*rows)[ROW] = w->mine;
    for (int stride = 1; stride <= ROUNDS; stride++)
        for (int i = 0; i < ROW; i++) CHECK_EQUAL(rows[stride][i], i == 0 || i == stride);
}

PASSIVE_CASE(a_struct_of_absolute_addresses_goes_from_mpi_bottom) {
    typedef struct { char letter; double weight; } Record;
    static char letter;
    double weight = rank + 0.5;
    MPI_Aint addresses[2], offsets[] = {offsetof(Record, letter), offsetof(Record, weight)};
    MPI_Datatype members[] = {MPI_CHAR, MPI_DOUBLE}, scattered, record;
    letter = 'a' + rank;
    MPI_Get_address(&letter, &addresses[0]);
    MPI_Get_address(&weight, &addresses[1]);
    MPI_Type_create_struct(2, (int[]){1, 1}, addresses, members, &scattered);
    MPI_Type_create_struct(2, (int[]){1, 1}, offsets, members, &record);
    MPI_Type_commit(&scattered);
    MPI_Type_commit(&record);

    MPI_Put(MPI_BOTTOM, 1, scattered, right, w->start[right], 1, record, w->win);
    settle(w);
    Record *mine = w->mine;
    CHECK(mine->letter == 'a' + left && mine->weight == left + 0.5);
    MPI_Get(MPI_BOTTOM, 1, scattered, left, w->start[left], 1, record, w->win);
    MPI_Win_flush(left, w->win);
    int second_left = (left + ranks - 1) % ranks;
    CHECK(letter == 'a' + second_left && weight == second_left + 0.5);
    MPI_Type_free(&scattered);
    MPI_Type_free(&record);
}

PASSIVE_CASE(a_put_of_pairs_leaves_their_padding_alone) {
    typedef struct { short value; int index; } Pair;
    Pair pairs[3];
    memset(pairs, 0xff, sizeof pairs);
    for (int i = 0; i < 3; i++) pairs[i].value = i + 1, pairs[i].index = rank;
    MPI_Put(pairs, 3, MPI_SHORT_INT, right, w->start[right], 3, MPI_SHORT_INT, w->win);
    settle(w);
    memset(pairs, 0, sizeof pairs);
    for (int i = 0; i < 3; i++) pairs[i].value = i + 1, pairs[i].index = left;
    CHECK(!memcmp(w->mine, pairs, sizeof pairs));
}

PASSIVE_CASE(an_accumulate_through_many_irregular_blocks_updates_each_once) {
    enum { BLOCKS = 50000, PITCH = 4 };
    static int lengths[BLOCKS], places[BLOCKS], ones[2 * BLOCKS];
    int total = 0;
    MPI_Datatype type;
    for (int i = 0; i < BLOCKS; i++) total += lengths[i] = draw(3), places[i] = PITCH * i + draw(2);
    for (int i = 0; i < total; i++) ones[i] = 1;
    MPI_Type_indexed(BLOCKS, lengths, places, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Accumulate(ones, total, MPI_INT, right, w->start[right], 1, type, MPI_SUM, w->win);
    MPI_Type_free(&type);
    settle(w);
    for (int i = 0; i < PITCH * BLOCKS; i++) {
        int within = i - places[i / PITCH];
        CHECK_EQUAL(((int *)w->mine)[i], within >= 0 && within < lengths[i / PITCH]);
    }
}

#if MPI_VERSION >= 4
PASSIVE_CASE(types_from_large_count_constructors) {
    MPI_Datatype column, patch;
    int values[] = {1, 2, 3, 4};
    MPI_Type_vector_c(2, 1, 3, MPI_INT, &column);
    MPI_Type_create_subarray_c(1, (MPI_Count[]){5}, (MPI_Count[]){2}, (MPI_Count[]){1}, MPI_ORDER_C, column, &patch);
    MPI_Type_commit(&patch);
    MPI_Put_c(values, 4, MPI_INT, right, w->start[right], 1, patch, w->win);
    settle(w);
    CHECK(!memcmp(w->mine, (int[]){0, 0, 0, 0, 1, 0, 0, 2, 3, 0, 0, 4, 0}, 13 * sizeof(int)));
    MPI_Type_free(&patch);
    MPI_Type_free(&column);
}
#endif
