/* The harness of the C tests: plain MPI programs, which scripts/suites/mpi runs with the library
 * preloaded. Every rank runs every case, and the first failed check aborts the job. */
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANKS = 8, WINDOW_BYTES = 1 << 20 };

/* This process and its neighbours in a ring over MPI_COMM_WORLD. */
extern int rank, ranks, left, right;

typedef enum { ALLOCATE, CREATE, CREATE_OVER_ALLOC_MEM, DYNAMIC, FLAVORS } Flavor;

/* A zeroed window of WINDOW_BYTES on every rank, whose displacements count bytes. */
typedef struct {
    MPI_Win win;
    Flavor flavor;
    void *mine;
    MPI_Aint start[MAX_RANKS]; /* the displacement of each rank's first byte */
} Window;

Window open_window(Flavor flavor);
void close_window(Window *w);
/* In a lock_all epoch: makes every rank's operations and stores so far visible to all. */
void settle(const Window *w);
/* The group of one rank of MPI_COMM_WORLD. */
MPI_Group group_of(int member);
/* A number below `bound` from a seeded sequence, the same on every rank. */
int draw(int bound);

_Noreturn void fail(const char *file, int line, const char *format, ...);
void check_equal(const char *file, int line, const char *what, long long found, long long expected);
void check_error(const char *file, int line, int code, int expected_class, const char *cause);

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, "not %s", #condition))
#define CHECK_EQUAL(found, expected) check_equal(__FILE__, __LINE__, #found, found, expected)
/* `call` returns an error of `class` whose string mentions `cause`. */
#define CHECK_ERROR(call, class, cause) check_error(__FILE__, __LINE__, call, class, cause)
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

typedef enum { NO_WINDOW, OUTSIDE_EPOCH, IN_LOCK_ALL } Setting;
void add_case(const char *name, Setting setting, void (*body)(Window *));

#define DEFINE_CASE(name, setting)                              \
    static void name(Window *w);                                \
    __attribute__((constructor)) static void add_##name(void) { \
        add_case(#name, setting, name);                         \
    }                                                           \
    static void name(__attribute__((unused)) Window *w)

/* A case that runs once. */
#define CASE(name) DEFINE_CASE(name, NO_WINDOW)
/* A case that runs on a window `w` of each flavour. */
#define WINDOW_CASE(name) DEFINE_CASE(name, OUTSIDE_EPOCH)
/* The same, inside a lock_all epoch. */
#define PASSIVE_CASE(name) DEFINE_CASE(name, IN_LOCK_ALL)
