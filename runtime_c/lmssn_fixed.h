/* lmssn runtime: the integer operations that C has no operator for.
 * The including file defines the types lmssn_int32_t and lmssn_int64_t. */
#ifndef LMSSN_FIXED_H
#define LMSSN_FIXED_H

/* C leaves >> of a negative value to the compiler. This does not compile unless it rounds down. */
typedef char lmssn_needs_arithmetic_shift[((-3 >> 1) == -2) ? 1 : -1];

static inline lmssn_int32_t lmssn_clamp_int32(lmssn_int32_t x, lmssn_int32_t low, lmssn_int32_t high)
{
    const lmssn_int32_t floored = (x > low) ? x : low;
    return (floored < high) ? floored : high;
}

static inline lmssn_int64_t lmssn_clamp_int64(lmssn_int64_t x, lmssn_int64_t low, lmssn_int64_t high)
{
    const lmssn_int64_t floored = (x > low) ? x : low;
    return (floored < high) ? floored : high;
}

/* floor(x / 2^bits) */
static inline lmssn_int32_t lmssn_shift_right_int32(lmssn_int32_t x, lmssn_int32_t bits)
{
    return x >> bits;
}

static inline lmssn_int64_t lmssn_shift_right_int64(lmssn_int64_t x, lmssn_int32_t bits)
{
    return x >> bits;
}

/* x modulo 2^bits, never negative */
static inline lmssn_int32_t lmssn_low_bits_int32(lmssn_int32_t x, lmssn_int32_t bits)
{
    return x & (((lmssn_int32_t)1 << bits) - 1);
}

static inline lmssn_int64_t lmssn_low_bits_int64(lmssn_int64_t x, lmssn_int32_t bits)
{
    return x & (((lmssn_int64_t)1 << bits) - 1);
}

#endif
