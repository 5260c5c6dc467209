/* lmssn runtime: the integer operations that C has no operator for.
 * The including file defines the types lmssn_int16_t, lmssn_int32_t and lmssn_int64_t. */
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

/* sum + a0 * b0 + a1 * b1. Cores with the Arm DSP extension do it in one instruction, with the same result. */
#if defined(__ARM_FEATURE_SIMD32) && defined(__has_builtin)
#if __has_builtin(__builtin_arm_smlad)
#define LMSSN_PAIR(low, high) ((int)((unsigned)(unsigned short)(low) | ((unsigned)(unsigned short)(high) << 16U)))
#endif
#endif

static inline lmssn_int32_t lmssn_add_products(
    lmssn_int32_t sum, lmssn_int16_t a0, lmssn_int16_t b0, lmssn_int16_t a1, lmssn_int16_t b1)
{
#ifdef LMSSN_PAIR
    return __builtin_arm_smlad(LMSSN_PAIR(a0, a1), LMSSN_PAIR(b0, b1), sum);
#else
    return (sum + ((lmssn_int32_t)a0 * (lmssn_int32_t)b0)) + ((lmssn_int32_t)a1 * (lmssn_int32_t)b1);
#endif
}

#endif
