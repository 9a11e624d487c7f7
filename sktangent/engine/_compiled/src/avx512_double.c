#define TABLE avx512_double
#define REAL_BYTES 8
#define VECTOR_BYTES 64
#define TARGET "avx2,fma,avx512f,avx512dq"
#include "kernels.h"
