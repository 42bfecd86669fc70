/* Operations on predefined types. The host's MPI_Reduce_local says what each reduction gives. */
#include <complex.h>

#include "harness.h"

enum { ELEMENTS = 19, LARGEST = 32 };

typedef struct {
    const char *name;
    MPI_Datatype type;
    void (*fill)(void *elements, int salt);
    bool (*same)(const void *, const void *);
    const MPI_Op *ops;
    int op_count;
} Reducible;

#define FUNCTIONS(name, type, make, equal)                                 \
    typedef type name##_type;                                              \
    static void fill_##name(void *elements, int salt) {                    \
        for (int i = 0; i < ELEMENTS; i++) {                               \
            int n = (i * salt + salt / 2) % 7 - 2;                         \
            ((name##_type *)elements)[i] = (name##_type)make;              \
        }                                                                  \
    }                                                                      \
    static bool same_##name(const void *these, const void *those) {        \
        const name##_type *a = these, *b = those;                          \
        for (int i = 0; i < ELEMENTS; i++, a++, b++)                       \
            if (!(equal)) return false;                                    \
        return true;                                                       \
    }
#define NUMBER(name, type, make) FUNCTIONS(name, type, (make), *a == *b)
#define MAKE_PAIR {n, i * salt % 5}
#define PAIR(name, type) \
    FUNCTIONS(name, struct { type value; int index; }, MAKE_PAIR, a->value == b->value && a->index == b->index)

NUMBER(i8, int8_t, n) NUMBER(i16, int16_t, n) NUMBER(i32, int32_t, n) NUMBER(i64, int64_t, n)
NUMBER(u8, uint8_t, n + 2) NUMBER(u16, uint16_t, n + 2) NUMBER(u32, uint32_t, n + 2)
NUMBER(u64, uint64_t, n + 2) NUMBER(truth, bool, n > 0)
NUMBER(f32, float, n / 2.0) NUMBER(f64, double, n / 2.0) NUMBER(wide, long double, n / 2.0)
NUMBER(c32, float complex, n + i * I) NUMBER(c64, double complex, n + i * I)
NUMBER(wide_complex, long double complex, n + i * I)
PAIR(short_int, short) PAIR(int_int, int) PAIR(long_int, long) PAIR(float_int, float)
PAIR(double_int, double) PAIR(wide_int, long double)

static void check_reduction(const Window *w, const Reducible *r, int op) {
    _Alignas(LARGEST) char first[ELEMENTS * LARGEST] = {0}, operand[sizeof first] = {0}, found[sizeof first];
    MPI_Aint at = w->start[right];
    r->fill(first, 3);
    r->fill(operand, 5);
    MPI_Accumulate(first, ELEMENTS, r->type, right, at, ELEMENTS, r->type, MPI_REPLACE, w->win);
    MPI_Get_accumulate(operand, ELEMENTS, r->type, found, ELEMENTS, r->type, right, at, ELEMENTS, r->type,
                       r->ops[op], w->win);
    MPI_Win_flush_local(right, w->win);
    bool fetched_the_old = r->same(found, first);
    MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, found, ELEMENTS, r->type, right, at, ELEMENTS, r->type,
                       MPI_NO_OP, w->win);
    MPI_Win_flush(right, w->win);
    MPI_Reduce_local(operand, first, ELEMENTS, r->type, r->ops[op]);
    if (!fetched_the_old || !r->same(found, first)) fail(__FILE__, __LINE__, "operator %d on %s", op, r->name);
}

PASSIVE_CASE(every_reduction_on_every_type) {
    const MPI_Op integer[] = {MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_BAND,
                              MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR};
    const MPI_Op real[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX}, field[] = {MPI_SUM, MPI_PROD};
    const MPI_Op bits[] = {MPI_BAND, MPI_BOR, MPI_BXOR}, logic[] = {MPI_LAND, MPI_LOR, MPI_LXOR};
    const MPI_Op location[] = {MPI_MINLOC, MPI_MAXLOC};
#define ROW(type, name, ops) {#type, type, fill_##name, same_##name, ops, LENGTH(ops)}
    const Reducible all[] = {
        ROW(MPI_SIGNED_CHAR, i8, integer), ROW(MPI_SHORT, i16, integer), ROW(MPI_INT, i32, integer),
        ROW(MPI_LONG, i64, integer), ROW(MPI_LONG_LONG, i64, integer), ROW(MPI_UNSIGNED_CHAR, u8, integer),
        ROW(MPI_UNSIGNED_SHORT, u16, integer), ROW(MPI_UNSIGNED, u32, integer),
        ROW(MPI_UNSIGNED_LONG, u64, integer), ROW(MPI_UNSIGNED_LONG_LONG, u64, integer),
        ROW(MPI_INT8_T, i8, integer), ROW(MPI_INT16_T, i16, integer), ROW(MPI_INT32_T, i32, integer),
        ROW(MPI_INT64_T, i64, integer), ROW(MPI_UINT8_T, u8, integer), ROW(MPI_UINT16_T, u16, integer),
        ROW(MPI_UINT32_T, u32, integer), ROW(MPI_UINT64_T, u64, integer), ROW(MPI_AINT, i64, real),
        ROW(MPI_COUNT, i64, real), ROW(MPI_OFFSET, i64, field), ROW(MPI_BYTE, u8, bits),
        ROW(MPI_C_BOOL, truth, logic), ROW(MPI_FLOAT, f32, real), ROW(MPI_DOUBLE, f64, real),
        ROW(MPI_LONG_DOUBLE, wide, real), ROW(MPI_C_FLOAT_COMPLEX, c32, field),
        ROW(MPI_C_DOUBLE_COMPLEX, c64, field), ROW(MPI_C_LONG_DOUBLE_COMPLEX, wide_complex, field),
        ROW(MPI_SHORT_INT, short_int, location), ROW(MPI_2INT, int_int, location),
        ROW(MPI_LONG_INT, long_int, location), ROW(MPI_FLOAT_INT, float_int, location),
        ROW(MPI_DOUBLE_INT, double_int, location), ROW(MPI_LONG_DOUBLE_INT, wide_int, location),
    };
    for (const Reducible *r = all; r < all + LENGTH(all); r++)
        for (int op = w->flavor % 2; op < r->op_count; op += 2) check_reduction(w, r, op);
}

PASSIVE_CASE(puts_and_gets_of_every_size) {
    unsigned char *sent = malloc(WINDOW_BYTES), *back = malloc(WINDOW_BYTES);
    for (int bytes = 1; bytes < WINDOW_BYTES; bytes = bytes * 3 + 1) {
        for (int i = 0; i < bytes; i++) sent[i] = (i + bytes) % 251 + 1;
        MPI_Put(sent, bytes, MPI_BYTE, right, w->start[right] + 1, bytes, MPI_BYTE, w->win);
        MPI_Win_flush(right, w->win);
        MPI_Get(back, bytes + 2, MPI_BYTE, right, w->start[right], bytes + 2, MPI_BYTE, w->win);
        MPI_Win_flush_local_all(w->win);
        CHECK(back[0] == 0 && !memcmp(back + 1, sent, bytes) && back[bytes + 1] == 0);
    }
    free(sent);
    free(back);
}

PASSIVE_CASE(contended_atomics_lose_nothing) {
    enum { ROUNDS = 50 };
    long one = 1, previous = -1, ticket, seen = 0, old;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, w->start[0], MPI_SUM, w->win);
        MPI_Win_flush(0, w->win);
        CHECK(ticket > previous);
        previous = ticket;
        do {
            old = seen;
            long next = old + 1;
            MPI_Compare_and_swap(&next, &old, &seen, MPI_LONG, 0, w->start[0] + sizeof(long), w->win);
            MPI_Win_flush(0, w->win);
        } while (seen != old);
    }
    settle(w);
    long *counters = w->mine;
    if (rank == 0) CHECK(counters[0] == ranks * ROUNDS && counters[1] == ranks * ROUNDS);
}

PASSIVE_CASE(compare_and_swap_touches_only_its_width) {
    const MPI_Datatype types[] = {MPI_BYTE, MPI_SHORT, MPI_UNSIGNED, MPI_INT64_T};
    for (int i = 0; i < LENGTH(types); i++) {
        uint64_t zero = 0, ones = -1, first = 0, second = 0, mask = ones >> (64 - (8 << i));
        MPI_Aint at = w->start[right] + 16 * i;
        MPI_Compare_and_swap(&ones, &zero, &first, types[i], right, at, w->win);
        MPI_Compare_and_swap(&zero, &zero, &second, types[i], right, at, w->win);
        settle(w);
        CHECK(first == 0 && second == mask && ((uint64_t *)w->mine)[2 * i] == mask);
    }
}

PASSIVE_CASE(the_receiving_side_may_be_the_larger) {
    int sent[] = {1, 2}, found[] = {-1, -1, -1, -1};
    MPI_Aint at = w->start[right];
    MPI_Put(sent, 2, MPI_INT, right, at, 4, MPI_INT, w->win);
    MPI_Win_flush(right, w->win);
    MPI_Get_accumulate(sent, 1, MPI_INT, found, 4, MPI_INT, right, at, 3, MPI_INT, MPI_SUM, w->win);
    MPI_Win_flush(right, w->win);
    CHECK(!memcmp(found, (int[]){1, 2, 0, -1}, sizeof found));
    MPI_Get(found, 4, MPI_INT, right, at, 3, MPI_INT, w->win);
    MPI_Win_flush(right, w->win);
    CHECK(!memcmp(found, (int[]){2, 2, 0, -1}, sizeof found));
}

PASSIVE_CASE(null_targets_and_empty_transfers_do_nothing) {
    int value = 7, result = 8;
    MPI_Datatype empty;
    MPI_Type_contiguous(0, MPI_INT, &empty);
    MPI_Type_commit(&empty);
    MPI_Put(&value, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, w->win);
    MPI_Get(&result, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, w->win);
    MPI_Accumulate(&value, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, MPI_SUM, w->win);
    MPI_Get_accumulate(&value, 1, MPI_INT, &result, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, MPI_SUM, w->win);
    MPI_Fetch_and_op(&value, &result, MPI_INT, MPI_PROC_NULL, 0, MPI_SUM, w->win);
    MPI_Compare_and_swap(&value, &value, &result, MPI_INT, MPI_PROC_NULL, 0, w->win);
    /* An absent neighbour's count is often 0 on one side only. */
    MPI_Put(&value, 1, MPI_INT, MPI_PROC_NULL, 0, 0, MPI_INT, w->win);
    MPI_Get(&result, 0, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, w->win);
    MPI_Win_flush(MPI_PROC_NULL, w->win);
    MPI_Put(NULL, 0, MPI_INT, right, 2 * WINDOW_BYTES, 0, MPI_INT, w->win);
    MPI_Get(NULL, 3, empty, right, 0, 0, MPI_DOUBLE, w->win);
    MPI_Accumulate(NULL, 0, MPI_INT, right, 0, 2, empty, MPI_SUM, w->win);
    settle(w);
    CHECK(result == 8 && *(int *)w->mine == 0);
    MPI_Type_free(&empty);
}

#if MPI_VERSION >= 4
PASSIVE_CASE(large_count_forms) {
    int one = 1, found[3];
    MPI_Aint at = w->start[right];
    MPI_Request requests[3];
    MPI_Rput_c(&one, 1, MPI_INT, right, at, 1, MPI_INT, w->win, &requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Win_flush(right, w->win);
    MPI_Accumulate_c(&one, 1, MPI_INT, right, at, 1, MPI_INT, MPI_SUM, w->win);
    MPI_Raccumulate_c(&one, 1, MPI_INT, right, at, 1, MPI_INT, MPI_SUM, w->win, &requests[0]);
    MPI_Get_accumulate_c(&one, 1, MPI_INT, &found[0], 1, MPI_INT, right, at, 1, MPI_INT, MPI_SUM, w->win);
    MPI_Rget_accumulate_c(&one, 1, MPI_INT, &found[1], 1, MPI_INT, right, at, 1, MPI_INT, MPI_SUM, w->win,
                          &requests[1]);
    MPI_Win_flush(right, w->win);
    MPI_Rget_c(&found[2], 1, MPI_INT, right, at, 1, MPI_INT, w->win, &requests[2]);
    MPI_Waitall(3, requests, (MPI_Status[3]){0});
    CHECK(found[0] == 3 && found[1] == 4 && found[2] == 5);

    /* Were the count cut to an int, it would be 1. */
    MPI_Count huge = (1LL << 32) + 1;
    MPI_Win_set_errhandler(w->win, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Get_c(found, huge, MPI_BYTE, rank, w->start[rank], huge, MPI_BYTE, w->win),
                MPI_ERR_RMA_RANGE, "out of range");
}
#endif
