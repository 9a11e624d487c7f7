#define TABLE baseline_float
#define REAL_BYTES 4
#define VECTOR_BYTES 16
#include "kernels.h"
