/* Usage: PROGRAM [NAME_FILTER]. Built with -DTHREAD_LEVEL=MPI_THREAD_x. */
#include "harness.h"

#include <stdarg.h>

typedef struct {
    const char *name;
    Setting setting;
    void (*body)(Window *);
} Case;

static const char *const FLAVOR_NAMES[] = {"allocate", "create", "create over Alloc_mem", "dynamic"};

int rank, ranks, left, right;
static Case cases[128];
static int case_count;
static char running[128];
static uint64_t seed;

void add_case(const char *name, Setting setting, void (*body)(Window *)) {
    if (case_count == LENGTH(cases)) abort();
    cases[case_count++] = (Case){name, setting, body};
}

void fail(const char *file, int line, const char *format, ...) {
    char message[2 * MPI_MAX_ERROR_STRING];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "FAILED %s on rank %d, %s:%d: %s\n", running, rank, file, line, message);
    exit(1);
}

void check_equal(const char *file, int line, const char *what, long long found, long long expected) {
    if (found != expected) fail(file, line, "%s is %lld, not %lld", what, found, expected);
}

void check_error(const char *file, int line, int code, int expected_class, const char *cause) {
    char text[MPI_MAX_ERROR_STRING];
    int class, length;
    MPI_Error_class(code, &class);
    MPI_Error_string(code, text, &length);
    if (class != expected_class || !strstr(text, cause) || length != (int)strlen(text))
        fail(file, line, "expected class %d and \"%s\", got %d: %s", expected_class, cause, class, text);
}

int draw(int bound) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (seed >> 33) % bound;
}

MPI_Group group_of(int member) {
    MPI_Group world, one;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &member, &one);
    MPI_Group_free(&world);
    return one;
}

Window open_window(Flavor flavor) {
    Window w = {.flavor = flavor};
    if (flavor == CREATE_OVER_ALLOC_MEM) MPI_Alloc_mem(WINDOW_BYTES, MPI_INFO_NULL, &w.mine);
    else if (flavor != ALLOCATE) w.mine = malloc(WINDOW_BYTES);

    if (flavor == ALLOCATE) {
        MPI_Win_allocate(WINDOW_BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.mine, &w.win);
    } else if (flavor == DYNAMIC) {
        MPI_Request gathered;
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
        MPI_Win_attach(w.win, w.mine, WINDOW_BYTES);
        MPI_Get_address(w.mine, &w.start[rank]);
        MPI_Iallgather(MPI_IN_PLACE, 1, MPI_AINT, w.start, 1, MPI_AINT, MPI_COMM_WORLD, &gathered);
        MPI_Wait(&gathered, MPI_STATUS_IGNORE);
    } else {
        MPI_Win_create(w.mine, WINDOW_BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
    }
    memset(w.mine, 0, WINDOW_BYTES);
    MPI_Barrier(MPI_COMM_WORLD);
    return w;
}

void close_window(Window *w) {
    MPI_Win_free(&w->win);
    CHECK(w->win == MPI_WIN_NULL);
    if (w->flavor == CREATE_OVER_ALLOC_MEM) MPI_Free_mem(w->mine);
    else if (w->flavor != ALLOCATE) free(w->mine);
}

void settle(const Window *w) {
    MPI_Win_flush_all(w->win);
    MPI_Win_sync(w->win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(w->win);
}

static void run(const Case *c) {
    if (c->setting == NO_WINDOW) {
        snprintf(running, sizeof running, "%s", c->name);
        c->body(NULL);
        return;
    }
    for (Flavor flavor = 0; flavor < FLAVORS; flavor++) {
        snprintf(running, sizeof running, "%s (%s)", c->name, FLAVOR_NAMES[flavor]);
        Window w = open_window(flavor);
        if (c->setting == IN_LOCK_ALL) MPI_Win_lock_all(0, w.win);
        c->body(&w);
        if (c->setting == IN_LOCK_ALL) MPI_Win_unlock_all(w.win);
        close_window(&w);
    }
}

static uint64_t hash_environment(void) {
    extern char **environ;
    uint64_t hash = 0;
    for (char **entry = environ; *entry; entry++)
        for (const char *c = *entry; *c; c++) hash = hash * 31 + *c;
    return hash;
}

int main(int argc, char **argv) {
    int level, passed = 0;
    MPI_Init_thread(&argc, &argv, THREAD_LEVEL, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(level >= THREAD_LEVEL && ranks >= 2 && ranks <= MAX_RANKS);
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;
    uint64_t environment = hash_environment();

    for (const Case *c = cases; c < cases + case_count; c++) {
        if (argc > 1 && !strstr(c->name, argv[1])) continue;
        seed = 1;
        run(c);
        passed++;
    }
    CHECK(passed > 0);
    CHECK(hash_environment() == environment);
    MPI_Finalize();
    if (rank == 0) printf("%d cases passed\n", passed);
    return 0;
}
