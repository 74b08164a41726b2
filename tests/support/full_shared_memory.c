// Loaded into a backend, it takes all of the server's main shared memory that is still unassigned.

#include "postgres.h"

#include "fmgr.h"
#include "storage/shmem.h"

PG_MODULE_MAGIC;

void _PG_init(void)
{
    while (ShmemAllocNoError(1)) {}
}
