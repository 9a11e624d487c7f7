#define TABLE avx2_double
#define REAL_BYTES 8
#define VECTOR_BYTES 32
#define TARGET "avx2,fma"
#include "kernels.h"
