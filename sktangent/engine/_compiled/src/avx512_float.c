#define TABLE avx512_float
#define REAL_BYTES 4
#define VECTOR_BYTES 64
#define TARGET "avx2,fma,avx512f,avx512dq"
#include "kernels.h"
