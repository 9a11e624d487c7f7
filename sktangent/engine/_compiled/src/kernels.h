/* All kernels, for one real type and one instruction set.

   The file that includes this one defines REAL_BYTES, VECTOR_BYTES, the TABLE's name
   and, unless it is the baseline, the compiler's TARGET. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "call.h"

#if !defined(TARGET) || defined(HAS_WIDE)

/* AVX-512 can read and write a part of a vector as quickly as the whole. */
#if VECTOR_BYTES == 64 && !defined(EMULATE_WIDE)
#include <immintrin.h>
#define HAS_MASKS 1
#else
#define HAS_MASKS 0
#endif

#define PRAGMA(text) _Pragma(#text)
#define EXPANDED_PRAGMA(text) PRAGMA(text)
#if defined(TARGET) && !defined(EMULATE_WIDE) && defined(__clang__)
EXPANDED_PRAGMA(clang attribute push(__attribute__((target(TARGET))), apply_to = function))
#elif defined(TARGET) && !defined(EMULATE_WIDE)
EXPANDED_PRAGMA(GCC target(TARGET))
#endif

#include "vector.h"

#include "activations.h"
#include "losses.h"
#include "moves.h"
#include "product.h"
#include "updates.h"
#include "warps.h"

#include "cholesky.h"
#include "covariance.h"
#include "eigenbasis.h"

const Entry TABLE[] = {
    {"activate", "rrrr", activate, 1},
    {"blend", "rrrr", blend, 1},
    {"apply_slope", "rrrrrr", apply_slope, 1},
    {"warp", "rrrrr", warp, 0},
    {"softmax", "rr", softmax, 1},
    {"elementwise_loss", "rrrrddr", elementwise_loss, 0},
    {"categorical_loss", "rrrrdd", categorical_loss, 0},
    {"linked_norm", "rrrrrrdd", linked_norm, 0},
    {"copy", "rri", copy, 1},
    {"mix_places", "rrrii", mix_places, 1},
    {"product", "rrrriii", product, 1},
    {"row_products", "rrr", row_products, 1},
    {"substitute", "rrrr", substitute, 0},
    {"jet_blocks", "rrrrr", jet_blocks, 1},
    {"jet_adjoint", "rrrrrr", jet_adjoint, 1},
    {"update", "rrrrdi", update, 1},
    {"shrink_rows", "rd", shrink_rows, 0},
    {"refresh_basis", "rrrrrii", refresh_basis, 0},
    {NULL},
};

#if defined(TARGET) && !defined(EMULATE_WIDE) && defined(__clang__)
#pragma clang attribute pop
#endif

#endif
