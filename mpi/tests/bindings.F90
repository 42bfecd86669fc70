! The Fortran bindings: `use mpi_f08` when built with -DF08, otherwise `use mpi`.
#ifdef F08
#define BINDINGS mpi_f08
#define HANDLE(kind) type(kind)
#else
#define BINDINGS mpi
#define HANDLE(kind) integer
#endif

module cases
    use BINDINGS
    use iso_c_binding
    implicit none
    integer, parameter :: aint = MPI_ADDRESS_KIND, slots = 64
    integer :: rank, ranks, left, right, code
    integer :: deletions = 0, handled_class = MPI_SUCCESS
contains

    subroutine check(condition, what)
        logical, intent(in) :: condition
        character(*), intent(in) :: what
        if (.not. condition) error stop 'FAILED: ' // what
    end subroutine

    ! Hosts reuse the handle of a freed type at once.
    subroutine freed_types_are_forgotten()
        HANDLE(MPI_Win) :: win
        HANDLE(MPI_Datatype) :: pair
        type(c_ptr) :: address
        double precision, pointer, asynchronous :: mine(:)
        double precision, asynchronous :: ones(2) = 1
        integer :: stride
        call MPI_Win_allocate(8_aint * slots, 8, MPI_INFO_NULL, MPI_COMM_WORLD, address, win, code)
        call c_f_pointer(address, mine, [slots])
        mine = 0
        call MPI_Win_fence(0, win, code)
        do stride = 1, slots - 1
            call MPI_Type_vector(2, 1, stride, MPI_DOUBLE_PRECISION, pair, code)
            call MPI_Type_commit(pair, code)
            call MPI_Accumulate(ones, 2, MPI_DOUBLE_PRECISION, right, 0_aint, 1, pair, MPI_SUM, win, code)
            call MPI_Type_free(pair, code)
        end do
        call MPI_Win_fence(0, win, code)
        call check(mine(1) == slots - 1 .and. all(mine(2:) == 1), 'a new type under an old handle')
        call MPI_Win_free(win, code)
        call check(win == MPI_WIN_NULL, 'a freed handle is null')
    end subroutine

    subroutine fortran_types_reduce()
        integer, parameter :: extended = selected_real_kind(18), quadruple = selected_real_kind(33)
        type record
            sequence
            real(quadruple) :: quad
            real(extended) :: wide
            complex(kind(1d0)) :: wave
            double precision :: best(2)
            logical :: truth
        end type
        type(record), asynchronous :: mine, operand
        HANDLE(MPI_Win) :: win
        HANDLE(MPI_Datatype) :: wide
        mine = record(1, 1, (0, 1), [0, 0], .false.)
        operand = record(2.0_quadruple**(-100), 2.0_extended**(-60), (0, 2), [5, 7], .true.)
        ! Some hosts know this kind only as C's.
        call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN, code)
        call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN, code)
        call MPI_Type_create_f90_real(18, MPI_UNDEFINED, wide, code)
        if (code /= MPI_SUCCESS) wide = MPI_LONG_DOUBLE
        call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL, code)
        call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL, code)
        call MPI_Win_create(mine, int(storage_size(mine) / 8, aint), 16, MPI_INFO_NULL, MPI_COMM_WORLD, win, code)
        call MPI_Win_fence(0, win, code)
        call MPI_Accumulate(operand%quad, 1, MPI_REAL16, right, 0_aint, 1, MPI_REAL16, MPI_SUM, win, code)
        call MPI_Accumulate(operand%wide, 1, wide, right, 1_aint, 1, wide, MPI_SUM, win, code)
        call MPI_Accumulate(operand%wave, 1, MPI_DOUBLE_COMPLEX, right, 2_aint, 1, MPI_DOUBLE_COMPLEX, &
                            MPI_PROD, win, code)
        call MPI_Accumulate(operand%best, 1, MPI_2DOUBLE_PRECISION, right, 3_aint, 1, MPI_2DOUBLE_PRECISION, &
                            MPI_MAXLOC, win, code)
        call MPI_Accumulate(operand%truth, 1, MPI_LOGICAL, right, 4_aint, 1, MPI_LOGICAL, MPI_LOR, win, code)
        call MPI_Win_fence(0, win, code)
        call check(mine%quad - 1 == operand%quad .and. mine%wide - 1 == operand%wide, 'wide reals')
        call check(mine%wave == -2 .and. all(mine%best == [5, 7]) .and. mine%truth, 'complex, pair and logical')
        call MPI_Win_free(win, code)
    end subroutine

    subroutine passive_and_group_epochs()
        HANDLE(MPI_Win) :: win
        HANDLE(MPI_Request) :: requests(3)
        HANDLE(MPI_Group) :: everyone
        type(c_ptr) :: address
        integer, pointer, asynchronous :: mine(:)
        integer, asynchronous :: found, message, old, zero = 0, seven = 7
        logical :: done
        call MPI_Alloc_mem(4_aint * slots, MPI_INFO_NULL, address, code)
        call c_f_pointer(address, mine, [slots])
        mine = 0
        mine(1) = rank
        call MPI_Win_create(mine, 4_aint * slots, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, code)

        call MPI_Win_lock_all(0, win, code)
        call MPI_Irecv(message, 1, MPI_INTEGER, left, 0, MPI_COMM_WORLD, requests(1), code)
        call MPI_Rget(found, 1, MPI_INTEGER, right, 0_aint, 1, MPI_INTEGER, win, requests(2), code)
        call MPI_Isend(seven, 1, MPI_INTEGER, right, 0, MPI_COMM_WORLD, requests(3), code)
        call MPI_Waitall(3, requests, MPI_STATUSES_IGNORE, code)
        call check(found == right .and. message == 7, 'mixed requests')
        call MPI_Compare_and_swap(seven, zero, old, MPI_INTEGER, right, 1_aint, win, code)
        call MPI_Fetch_and_op(seven, found, MPI_INTEGER, right, 1_aint, MPI_SUM, win, code)
        call MPI_Win_unlock_all(win, code)
        call check(old == 0 .and. found == 7, 'atomics')
        call MPI_Barrier(MPI_COMM_WORLD, code)

        call MPI_Win_get_group(win, everyone, code)
        call MPI_Win_post(everyone, 0, win, code)
        call MPI_Win_start(everyone, 0, win, code)
        call MPI_Put(seven, 1, MPI_INTEGER, right, 2_aint, 1, MPI_INTEGER, win, code)
        call MPI_Win_complete(win, code)
        done = .false.
        do while (.not. done)
            call MPI_Win_test(win, done, code)
        end do
        call check(all(mine(1:4) == [rank, 14, 7, 0]), 'post and start')
        call MPI_Group_free(everyone, code)
        call MPI_Win_free(win, code)
        call MPI_Free_mem(mine, code)
    end subroutine

    subroutine count_deletion(win, key, value, state, outcome)
        HANDLE(MPI_Win) :: win
        integer :: key, outcome
        integer(aint) :: value, state
        deletions = deletions + int(value)
        outcome = MPI_SUCCESS
    end subroutine

    logical function has(win, key, expected)
        HANDLE(MPI_Win), intent(in) :: win
        integer, intent(in) :: key
        integer(aint), intent(in) :: expected
        integer(aint) :: value
        call MPI_Win_get_attr(win, key, value, has, code)
        has = has .and. value == expected
    end function

    subroutine attributes_are_values()
        HANDLE(MPI_Win) :: win
        integer, asynchronous :: mine(slots)
        integer(aint) :: base
        integer :: key, round
        call MPI_Get_address(mine, base, code)
        call MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_deletion, key, 0_aint, code)
        do round = 1, 2
            call MPI_Win_create(mine, 4_aint * slots, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, code)
            call check(has(win, MPI_WIN_BASE, base), 'MPI_WIN_BASE')
            call check(has(win, MPI_WIN_SIZE, 4_aint * slots), 'MPI_WIN_SIZE')
            call check(has(win, MPI_WIN_DISP_UNIT, 4_aint), 'MPI_WIN_DISP_UNIT')
            call check(has(win, MPI_WIN_CREATE_FLAVOR, int(MPI_WIN_FLAVOR_CREATE, aint)), 'MPI_WIN_CREATE_FLAVOR')
            call check(has(win, MPI_WIN_MODEL, int(MPI_WIN_UNIFIED, aint)), 'MPI_WIN_MODEL')
            call check(.not. has(win, key, 5_aint), 'a new window has no attribute')
            call MPI_Win_set_attr(win, key, 5_aint, code)
            call check(has(win, key, 5_aint), 'an attribute keeps its value')
            call MPI_Win_free(win, code)
            call check(deletions == 5 * round, 'the delete callback')
        end do
        call MPI_Win_free_keyval(key, code)
    end subroutine

    subroutine note_error(win, error)
        HANDLE(MPI_Win) :: win
        integer :: error, outcome
        call MPI_Error_class(error, handled_class, outcome)
    end subroutine

    subroutine errors_reach_a_fortran_handler()
        HANDLE(MPI_Win) :: win
        HANDLE(MPI_Errhandler) :: handler
        character(MPI_MAX_ERROR_STRING) :: text
        integer :: error, length
        call MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, win, code)
        call MPI_Win_create_errhandler(note_error, handler, code)
        call MPI_Win_set_errhandler(win, handler, code)
        call MPI_Errhandler_free(handler, code)
        call MPI_Win_lock(MPI_LOCK_SHARED, 99, 0, win, error)
        call MPI_Error_string(error, text, length, code)
        call check(handled_class == MPI_ERR_RANK .and. index(text, 'no rank 99') > 0, 'the error of a bad rank')
        call MPI_Win_free(win, code)
    end subroutine
end module

program bindings
    use cases
    call MPI_Init(code)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, code)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, code)
    left = modulo(rank - 1, ranks)
    right = modulo(rank + 1, ranks)
    call freed_types_are_forgotten()
    call fortran_types_reduce()
    call passive_and_group_epochs()
    call attributes_are_values()
    call errors_reach_a_fortran_handler()
    call MPI_Finalize(code)
    if (rank == 0) print '(a)', '5 cases passed'
end program
