/* A PostgreSQL 18 built against glibc before 2.26, as conda-forge's is, includes this header, which glibc has dropped. */
#include <locale.h>
