#define TABLE baseline_double
#define REAL_BYTES 8
#define VECTOR_BYTES 16
#include "kernels.h"
