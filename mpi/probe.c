/* Prints the host's types and constants as Rust, and its traits as directives to Cargo.
 * It calls no MPI function, so it links without the host's library. */
#include <float.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>

_Static_assert(sizeof(MPI_Aint) == sizeof(intptr_t), "MPI_Aint is address-sized");
_Static_assert(sizeof(MPI_Count) == sizeof(int64_t), "MPI_Count has 64 bits");

#if defined(MPI_ABI_VERSION)
#define ABI "standard"
#elif defined(OPEN_MPI)
#define ABI "open_mpi"
#define HANDLES_ARE_SYMBOLS
#elif defined(MPICH_NUMVERSION)
#define ABI "mpich"
#else
#error "this mpi.h is neither Open MPI's, nor that of MPICH or a derivative, nor the standard ABI's"
#endif

#ifdef HANDLES_ARE_SYMBOLS
/* Open MPI's handles are addresses of its globals, known only at run time. */
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) #global
#define CONSTANT(handle) printf("Constant::symbol(c\"%s\")", handle)
#else
#define CONSTANT(handle) printf("Constant::value(%#jx)", (uintmax_t)(uintptr_t)(handle) & MASK)
#define MASK (UINTMAX_MAX >> 8 * (sizeof(uintmax_t) - sizeof(MPI_Win)))
#endif

#define CFG(text) puts("cargo::rustc-cfg=" text)
#define INT(name) printf("pub const %s: c_int = %d;\n", #name, (int)name)
#define CLASS(name) printf("pub const %s: Code = Code(%d);\n", #name, name)
#define HANDLE(type, name) \
    printf("pub static %s: Constant<%s> = ", #name, #type), CONSTANT(name), puts(";")
#define ROW(handle, meaning) printf("("), CONSTANT(handle), printf(", %s),\n", meaning), rows++
#define OP(handle, op) ROW(handle, "Op::" #op)
#define SIZED(handle, family) ROW(handle, "Family::" #family)
#define EXACT(handle, element) ROW(handle, "Family::Exactly(Element::" #element ")")

static int rows;

static void table(const char *name, const char *row, void (*print_rows)(void)) {
    rows = 0;
    printf("pub static %s: [%s; %s_LEN] = [\n", name, row, name);
    print_rows();
    printf("];\nconst %s_LEN: usize = %d;\n", name, rows);
}

static void operators(void) {
    OP(MPI_SUM, Sum); OP(MPI_PROD, Prod); OP(MPI_MIN, Min); OP(MPI_MAX, Max); OP(MPI_BAND, BitAnd);
    OP(MPI_BOR, BitOr); OP(MPI_BXOR, BitXor); OP(MPI_LAND, LogicalAnd); OP(MPI_LOR, LogicalOr);
    OP(MPI_LXOR, LogicalXor); OP(MPI_MINLOC, MinLoc); OP(MPI_MAXLOC, MaxLoc);
    OP(MPI_REPLACE, Replace); OP(MPI_NO_OP, NoOp);
}

static void datatypes(void) {
    if ((char)-1 < 0) SIZED(MPI_CHAR, Signed);
    else SIZED(MPI_CHAR, Unsigned);
    SIZED(MPI_SIGNED_CHAR, Signed); SIZED(MPI_SHORT, Signed); SIZED(MPI_INT, Signed);
    SIZED(MPI_LONG, Signed); SIZED(MPI_LONG_LONG, Signed); SIZED(MPI_INT8_T, Signed);
    SIZED(MPI_INT16_T, Signed); SIZED(MPI_INT32_T, Signed); SIZED(MPI_INT64_T, Signed);
    SIZED(MPI_AINT, Signed); SIZED(MPI_OFFSET, Signed); SIZED(MPI_COUNT, Signed);
    SIZED(MPI_WCHAR, Signed); SIZED(MPI_INTEGER, Signed); SIZED(MPI_LOGICAL, Signed);
    SIZED(MPI_UNSIGNED_CHAR, Unsigned); SIZED(MPI_UNSIGNED_SHORT, Unsigned);
    SIZED(MPI_UNSIGNED, Unsigned); SIZED(MPI_UNSIGNED_LONG, Unsigned);
    SIZED(MPI_UNSIGNED_LONG_LONG, Unsigned); SIZED(MPI_UINT8_T, Unsigned);
    SIZED(MPI_UINT16_T, Unsigned); SIZED(MPI_UINT32_T, Unsigned); SIZED(MPI_UINT64_T, Unsigned);
    SIZED(MPI_BYTE, Unsigned); SIZED(MPI_CHARACTER, Unsigned);
    SIZED(MPI_FLOAT, Real); SIZED(MPI_DOUBLE, Real); SIZED(MPI_REAL, Real);
    SIZED(MPI_DOUBLE_PRECISION, Real);
    SIZED(MPI_C_FLOAT_COMPLEX, Complex); SIZED(MPI_C_DOUBLE_COMPLEX, Complex);
    SIZED(MPI_CXX_FLOAT_COMPLEX, Complex); SIZED(MPI_CXX_DOUBLE_COMPLEX, Complex);
    SIZED(MPI_COMPLEX, Complex); SIZED(MPI_DOUBLE_COMPLEX, Complex);
    SIZED(MPI_2REAL, RealPair); SIZED(MPI_2DOUBLE_PRECISION, RealPair);
    SIZED(MPI_2INTEGER, IntegerPair);
    EXACT(MPI_C_BOOL, Bool); EXACT(MPI_CXX_BOOL, Bool); EXACT(MPI_LONG_DOUBLE, LongDouble);
    EXACT(MPI_C_LONG_DOUBLE_COMPLEX, ComplexLongDouble);
    EXACT(MPI_CXX_LONG_DOUBLE_COMPLEX, ComplexLongDouble); EXACT(MPI_FLOAT_INT, FloatInt);
    EXACT(MPI_DOUBLE_INT, DoubleInt); EXACT(MPI_LONG_INT, LongInt); EXACT(MPI_SHORT_INT, ShortInt);
    EXACT(MPI_LONG_DOUBLE_INT, LongDoubleInt); EXACT(MPI_2INT, IntInt);
#ifdef MPI_INTEGER1
    SIZED(MPI_INTEGER1, Signed);
#endif
#ifdef MPI_INTEGER2
    SIZED(MPI_INTEGER2, Signed);
#endif
#ifdef MPI_INTEGER4
    SIZED(MPI_INTEGER4, Signed);
#endif
#ifdef MPI_INTEGER8
    SIZED(MPI_INTEGER8, Signed);
#endif
#ifdef MPI_INTEGER16
    SIZED(MPI_INTEGER16, Signed);
#endif
#ifdef MPI_LOGICAL1
    SIZED(MPI_LOGICAL1, Signed);
#endif
#ifdef MPI_LOGICAL2
    SIZED(MPI_LOGICAL2, Signed);
#endif
#ifdef MPI_LOGICAL4
    SIZED(MPI_LOGICAL4, Signed);
#endif
#ifdef MPI_LOGICAL8
    SIZED(MPI_LOGICAL8, Signed);
#endif
#ifdef MPI_LOGICAL16
    SIZED(MPI_LOGICAL16, Signed);
#endif
#ifdef MPI_REAL4
    SIZED(MPI_REAL4, Real);
#endif
#ifdef MPI_REAL8
    SIZED(MPI_REAL8, Real);
#endif
#ifdef MPI_REAL16
    SIZED(MPI_REAL16, Real);
#endif
#ifdef MPI_COMPLEX8
    SIZED(MPI_COMPLEX8, Complex);
#endif
#ifdef MPI_COMPLEX16
    SIZED(MPI_COMPLEX16, Complex);
#endif
#ifdef MPI_COMPLEX32
    SIZED(MPI_COMPLEX32, Complex);
#endif
}

int main(void) {
    CFG("abi=\"" ABI "\"");
    printf("pub type RawHandle = %s;\n", sizeof(MPI_Win) == sizeof(int) ? "u32" : "usize");
    printf("pub const MPI_STATUS_IGNORE: usize = %zu;\n", (size_t)MPI_STATUS_IGNORE);
#if MPI_VERSION >= 4
    CFG("large_counts");
#endif
#if MPI_VERSION * 100 + MPI_SUBVERSION >= 401
    CFG("status_arrays");
    INT(MPI_COMBINER_VALUE_INDEX);
#else
    puts("pub const MPI_COMBINER_VALUE_INDEX: c_int = c_int::MIN;");
#endif
#ifdef MPI_SESSION_NULL
    CFG("sessions");
#endif
#ifdef WITH_ASYNC_HOOK
    CFG("async_hook");
    INT(MPIX_ASYNC_NOPROGRESS); INT(MPIX_ASYNC_DONE); INT(MPIX_STREAM_NULL);
#endif
#ifndef MPI_ERRORS_ABORT
#define MPI_ERRORS_ABORT MPI_ERRORS_ARE_FATAL
#endif

    INT(MPI_UNDEFINED); INT(MPI_PROC_NULL); INT(MPI_THREAD_MULTIPLE); INT(MPI_MAX_ERROR_STRING);
    INT(LDBL_DIG); INT(MPI_ORDER_C); INT(MPI_LOCK_EXCLUSIVE); INT(MPI_LOCK_SHARED);
    INT(MPI_MODE_NOCHECK); INT(MPI_MODE_NOSTORE); INT(MPI_MODE_NOPUT); INT(MPI_MODE_NOPRECEDE);
    INT(MPI_MODE_NOSUCCEED);
    INT(MPI_WIN_BASE); INT(MPI_WIN_SIZE); INT(MPI_WIN_DISP_UNIT); INT(MPI_WIN_CREATE_FLAVOR);
    INT(MPI_WIN_MODEL); INT(MPI_WIN_UNIFIED); INT(MPI_WIN_FLAVOR_CREATE);
    INT(MPI_WIN_FLAVOR_ALLOCATE); INT(MPI_WIN_FLAVOR_DYNAMIC); INT(MPI_WIN_FLAVOR_SHARED);
    INT(MPI_DISTRIBUTE_NONE); INT(MPI_DISTRIBUTE_CYCLIC); INT(MPI_DISTRIBUTE_DFLT_DARG);
    INT(MPI_COMBINER_NAMED); INT(MPI_COMBINER_DUP); INT(MPI_COMBINER_CONTIGUOUS);
    INT(MPI_COMBINER_VECTOR); INT(MPI_COMBINER_HVECTOR); INT(MPI_COMBINER_INDEXED);
    INT(MPI_COMBINER_HINDEXED); INT(MPI_COMBINER_INDEXED_BLOCK); INT(MPI_COMBINER_HINDEXED_BLOCK);
    INT(MPI_COMBINER_STRUCT); INT(MPI_COMBINER_SUBARRAY); INT(MPI_COMBINER_DARRAY);
    INT(MPI_COMBINER_RESIZED); INT(MPI_COMBINER_F90_REAL); INT(MPI_COMBINER_F90_COMPLEX);
    INT(MPI_COMBINER_F90_INTEGER);

    CLASS(MPI_SUCCESS); CLASS(MPI_ERR_ARG); CLASS(MPI_ERR_ASSERT); CLASS(MPI_ERR_BASE);
    CLASS(MPI_ERR_BUFFER); CLASS(MPI_ERR_COMM); CLASS(MPI_ERR_COUNT); CLASS(MPI_ERR_DISP);
    CLASS(MPI_ERR_GROUP); CLASS(MPI_ERR_INFO_VALUE); CLASS(MPI_ERR_LOCKTYPE); CLASS(MPI_ERR_NO_MEM);
    CLASS(MPI_ERR_OP); CLASS(MPI_ERR_OTHER); CLASS(MPI_ERR_RANK); CLASS(MPI_ERR_RMA_ATTACH);
    CLASS(MPI_ERR_RMA_FLAVOR); CLASS(MPI_ERR_RMA_RANGE); CLASS(MPI_ERR_RMA_SHARED);
    CLASS(MPI_ERR_RMA_SYNC); CLASS(MPI_ERR_SIZE); CLASS(MPI_ERR_TYPE);
    CLASS(MPI_ERR_UNSUPPORTED_OPERATION); CLASS(MPI_ERR_WIN);

    HANDLE(Comm, MPI_COMM_WORLD); HANDLE(Comm, MPI_COMM_SELF); HANDLE(Comm, MPI_COMM_NULL);
    HANDLE(Win, MPI_WIN_NULL); HANDLE(Group, MPI_GROUP_NULL); HANDLE(Info, MPI_INFO_NULL);
    HANDLE(Datatype, MPI_BYTE); HANDLE(Datatype, MPI_DATATYPE_NULL);
    HANDLE(Errhandler, MPI_ERRORS_ARE_FATAL); HANDLE(Errhandler, MPI_ERRORS_ABORT);

    table("OPERATORS", "(Constant<Operator>, Op)", operators);
    table("DATATYPES", "(Constant<Datatype>, Family)", datatypes);
    return 0;
}
