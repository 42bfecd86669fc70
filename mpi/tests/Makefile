# Builds the test programs in the current directory, which holds librma_mpi.so:
#     make -f mpi/tests/Makefile MPICC=mpicc MPIFC=mpifort PROGRAM...
VPATH := $(dir $(MAKEFILE_LIST))
CFLAGS := -Wall -Werror -Wno-deprecated-declarations -pthread $(LDFLAGS)
CASES := startup.c windows.c epochs.c operations.c datatypes.c progress.c errors.c

cases: $(CASES) harness.c harness.h
	$(MPICC) $(CFLAGS) -DTHREAD_LEVEL=MPI_THREAD_SINGLE $(filter %.c,$^) -o $@
threads: threads.c harness.c harness.h
	$(MPICC) $(CFLAGS) -DTHREAD_LEVEL=MPI_THREAD_MULTIPLE $(filter %.c,$^) -o $@
linked: startup.c harness.c harness.h librma_mpi.so
	$(MPICC) $(CFLAGS) -DTHREAD_LEVEL=MPI_THREAD_FUNNELED $(filter %.c,$^) -L. -Wl,-rpath,$(CURDIR) -lrma_mpi -o $@
sessions fatal: %: %.c
	$(MPICC) $(CFLAGS) $< -o $@
use-mpi-f08: FFLAGS := -DF08
use-mpi use-mpi-f08: bindings.F90
	mkdir -p $@.modules && $(MPIFC) $(FFLAGS) -w -J$@.modules $< -o $@
