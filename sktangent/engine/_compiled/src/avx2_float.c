#define TABLE avx2_float
#define REAL_BYTES 4
#define VECTOR_BYTES 32
#define TARGET "avx2,fma"
#include "kernels.h"
