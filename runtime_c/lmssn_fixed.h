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

static inline lmssn_int32_t lmssn_absolute_int32(lmssn_int32_t x)
{
    return (x < 0) ? -x : x;
}

static inline lmssn_int64_t lmssn_absolute_int64(lmssn_int64_t x)
{
    return (x < 0) ? -x : x;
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

/* Linear interpolation, rounded down. table[0] is the value at x = first * 2^bits. */
static inline lmssn_int32_t lmssn_interpolate(
    const lmssn_int16_t table[], lmssn_int32_t x, lmssn_int32_t bits, lmssn_int32_t first)
{
    const lmssn_int16_t *const ends = &table[lmssn_shift_right_int32(x, bits) - first];
    const lmssn_int32_t rise = ((lmssn_int32_t)ends[1] - (lmssn_int32_t)ends[0]) * lmssn_low_bits_int32(x, bits);
    return (lmssn_int32_t)ends[0] + lmssn_shift_right_int32(rise, bits);
}

#if defined(__ARM_FEATURE_SIMD32) && defined(__ARM_FEATURE_UNALIGNED) && defined(__has_builtin) && !defined(LMSSN_PORTABLE)
#if __has_builtin(__builtin_arm_smlad)
#define LMSSN_HAS_SMLAD
#endif
#endif

/* sum + a[0] * b[0] + a[1] * b[1]. Cores with the Arm DSP extension do it in one instruction, with the same result. */
static inline lmssn_int32_t lmssn_add_two_products(lmssn_int32_t sum, const lmssn_int16_t a[], const lmssn_int16_t b[])
{
#ifdef LMSSN_HAS_SMLAD
    int packed_a;
    int packed_b;
    __builtin_memcpy(&packed_a, a, sizeof packed_a);
    __builtin_memcpy(&packed_b, b, sizeof packed_b);
    return __builtin_arm_smlad(packed_a, packed_b, sum);
#else
    return (sum + ((lmssn_int32_t)a[0] * (lmssn_int32_t)b[0])) + ((lmssn_int32_t)a[1] * (lmssn_int32_t)b[1]);
#endif
}

#endif
