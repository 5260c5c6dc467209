/* lmssn runtime: the integer operations that C has no operator for.
 * The including file defines the types lmssn_int16_t, lmssn_uint16_t, lmssn_int32_t and lmssn_int64_t. */
#ifndef LMSSN_FIXED_H
#define LMSSN_FIXED_H

/* C leaves >> of a negative value to the compiler. This does not compile unless it rounds down. */
typedef char lmssn_needs_arithmetic_shift[((-3 >> 1) == -2) ? 1 : -1];

/* With the extensions of GCC or Clang, loops are unrolled and Arm cores get inline assembly.
 * The bits are those of the plain C99 beside it, which LMSSN_PORTABLE selects. */
#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(LMSSN_PORTABLE) && (defined(__clang__) || (__GNUC__ >= 8))
#define LMSSN_INLINE __attribute__((always_inline)) static inline
#define LMSSN_ALIGNED __attribute__((aligned(4)))
#ifndef __OPTIMIZE_SIZE__
#ifdef __clang__
#define LMSSN_UNROLL_FOURFOLD _Pragma("unroll 4")
#define LMSSN_UNROLL_FULLY _Pragma("unroll")
#else
#define LMSSN_UNROLL_FOURFOLD _Pragma("GCC unroll 4")
#define LMSSN_UNROLL_FULLY _Pragma("GCC unroll 32")
#endif
#endif
#if defined(__arm__) && defined(__ARM_FEATURE_SIMD32)
#define LMSSN_ARM_DSP
#elif (defined(__ARM_ARCH_6M__) || defined(__ARM_ARCH_8M_BASE__)) && !defined(__ARM_BIG_ENDIAN) && !defined(__clang__)
#define LMSSN_ARM_THUMB1 /* not for Clang, which has too few registers left for this assembly */
#endif
#else
#define LMSSN_INLINE static inline
#define LMSSN_ALIGNED
#endif
#ifndef LMSSN_UNROLL_FULLY
#define LMSSN_UNROLL_FOURFOLD
#define LMSSN_UNROLL_FULLY
#endif

LMSSN_INLINE lmssn_int32_t lmssn_clamp_int32(lmssn_int32_t x, lmssn_int32_t low, lmssn_int32_t high)
{
    const lmssn_int32_t floored = (x > low) ? x : low;
    return (floored < high) ? floored : high;
}

LMSSN_INLINE lmssn_int64_t lmssn_clamp_int64(lmssn_int64_t x, lmssn_int64_t low, lmssn_int64_t high)
{
    const lmssn_int64_t floored = (x > low) ? x : low;
    return (floored < high) ? floored : high;
}

/* To the range of a signed integer of that many bits, which is a constant */
LMSSN_INLINE lmssn_int32_t lmssn_saturate_int32(lmssn_int32_t x, lmssn_int32_t bits)
{
#ifdef LMSSN_ARM_DSP
    lmssn_int32_t result;
    __asm__("ssat %0, %1, %2" : "=r"(result) : "i"(bits), "r"(x));
    return result;
#else
    const lmssn_int32_t sign = (x < 0) ? (lmssn_int32_t)-1 : (lmssn_int32_t)0;
    return ((x >> (bits - 1)) == sign) ? x : (sign ^ (((lmssn_int32_t)1 << (bits - 1)) - 1));
#endif
}

LMSSN_INLINE lmssn_int32_t lmssn_absolute_int32(lmssn_int32_t x)
{
    return (x < 0) ? -x : x;
}

LMSSN_INLINE lmssn_int64_t lmssn_absolute_int64(lmssn_int64_t x)
{
    return (x < 0) ? -x : x;
}

LMSSN_INLINE lmssn_int32_t lmssn_max_int32(lmssn_int32_t a, lmssn_int32_t b)
{
    return (a < b) ? b : a;
}

LMSSN_INLINE lmssn_int64_t lmssn_max_int64(lmssn_int64_t a, lmssn_int64_t b)
{
    return (a < b) ? b : a;
}

LMSSN_INLINE lmssn_int32_t lmssn_square_int32(lmssn_int32_t x)
{
    return x * x;
}

LMSSN_INLINE lmssn_int64_t lmssn_square_int64(lmssn_int64_t x)
{
    return x * x;
}

/* floor(sqrt(x)), bit by bit. A negative x gives 0. */
static inline lmssn_int32_t lmssn_sqrt_int32(lmssn_int32_t x)
{
    lmssn_int32_t root = 0;
    for (lmssn_int32_t digit = 16384; digit > 0; digit /= 2) {
        root += (x < lmssn_square_int32(root + digit)) ? 0 : digit;
    }
    return root;
}

static inline lmssn_int64_t lmssn_sqrt_int64(lmssn_int64_t x)
{
    lmssn_int64_t root = 0;
    for (lmssn_int64_t digit = 1073741824; digit > 0; digit /= 2) {
        root += (x < lmssn_square_int64(root + digit)) ? 0 : digit;
    }
    return root;
}

/* floor(x / 2^bits) */
LMSSN_INLINE lmssn_int32_t lmssn_shift_right_int32(lmssn_int32_t x, lmssn_int32_t bits)
{
    return x >> bits;
}

LMSSN_INLINE lmssn_int64_t lmssn_shift_right_int64(lmssn_int64_t x, lmssn_int32_t bits)
{
    return x >> bits;
}

/* floor(x / 2^bits + 1/2) */
LMSSN_INLINE lmssn_int32_t lmssn_round_int32(lmssn_int32_t x, lmssn_int32_t bits)
{
#ifdef LMSSN_ARM_THUMB1
    return ((x >> (bits - 1)) + 1) >> 1; /* needs no large constant */
#else
    return (x + ((lmssn_int32_t)1 << (bits - 1))) >> bits;
#endif
}

LMSSN_INLINE lmssn_int64_t lmssn_round_int64(lmssn_int64_t x, lmssn_int32_t bits)
{
    return (x + ((lmssn_int64_t)1 << (bits - 1))) >> bits;
}

/* x modulo 2^bits, never negative */
LMSSN_INLINE lmssn_int32_t lmssn_low_bits_int32(lmssn_int32_t x, lmssn_int32_t bits)
{
    return x & (((lmssn_int32_t)1 << bits) - 1);
}

LMSSN_INLINE lmssn_int64_t lmssn_low_bits_int64(lmssn_int64_t x, lmssn_int32_t bits)
{
    return x & (((lmssn_int64_t)1 << bits) - 1);
}

/* Linear interpolation, rounded down. table[0] is the value at x = first * 2^bits. */
LMSSN_INLINE lmssn_int32_t lmssn_interpolate(
    const lmssn_uint16_t table[], lmssn_int32_t x, lmssn_int32_t bits, lmssn_int32_t first)
{
    const lmssn_uint16_t *const zero = &table[-first];
#ifdef LMSSN_ARM_THUMB1
    const lmssn_uint16_t *ends;
    __asm__("add %0, %2" : "=l"(ends) : "0"((x >> bits) * 2), "r"(zero)); /* one address for both loads */
#else
    const lmssn_uint16_t *const ends = &zero[x >> bits];
#endif
    const lmssn_int32_t fraction = lmssn_low_bits_int32(x, bits);
#if defined(LMSSN_ARM_DSP) && defined(__ARM_FEATURE_UNALIGNED) && !defined(__ARM_BIG_ENDIAN)
    lmssn_int32_t both_ends;
    lmssn_int32_t sum;
    __builtin_memcpy(&both_ends, ends, sizeof both_ends);
    __asm__("mla %0, %1, %2, %3\n smuad %0, %0, %4" /* left * (2^bits - fraction) + right * fraction */
            : "=&r"(sum) : "r"(fraction), "r"(65535), "r"(1 << bits), "r"(both_ends));
    return sum >> bits;
#else
    const lmssn_int32_t left = (lmssn_int32_t)ends[0];
    return left + ((((lmssn_int32_t)ends[1] - left) * fraction) >> bits);
#endif
}

/* Holds a 16-bit operand of the sums below. A Cortex-M0 loads a signed half-word slowly. */
#ifdef LMSSN_ARM_THUMB1
typedef lmssn_int32_t lmssn_operand_t;
#else
typedef lmssn_int16_t lmssn_operand_t;
#endif

/* The two sums below take an even count, which is a constant, and arrays that are LMSSN_ALIGNED. */

/* offset + weights[0] * x[0] + weights[1] * x[1] + ... */
LMSSN_INLINE lmssn_int32_t lmssn_add_products(
    lmssn_int32_t offset, const lmssn_int16_t weights[], const lmssn_operand_t x[], lmssn_int32_t count)
{
#ifdef LMSSN_ARM_THUMB1
    register lmssn_int32_t sum __asm__("r12") = offset; /* the low registers are all taken */
#else
    lmssn_int32_t sum = offset;
#endif
#if defined(LMSSN_ARM_DSP)
    LMSSN_UNROLL_FULLY
    for (lmssn_int32_t i = 0; i < ((count - 1) / 8); i++) {
        __asm__("ldmia %1!, {r0-r3}\n ldmia %2!, {r4, r5, r8, r12}\n"
                "smlad %0, r0, r4, %0\n smlad %0, r1, r5, %0\n smlad %0, r2, r8, %0\n smlad %0, r3, r12, %0"
                : "+r"(sum), "+r"(weights), "+r"(x) : : "r0", "r1", "r2", "r3", "r4", "r5", "r8", "r12", "memory");
    }
    if ((count % 8) == 0) {
        __asm__("ldmia %1, {r0-r3}\n ldmia %2, {r4, r5, r8, r12}\n"
                "smlad %0, r0, r4, %0\n smlad %0, r1, r5, %0\n smlad %0, r2, r8, %0\n smlad %0, r3, r12, %0"
                : "+r"(sum) : "r"(weights), "r"(x) : "r0", "r1", "r2", "r3", "r4", "r5", "r8", "r12", "memory");
    } else if ((count % 8) == 6) {
        __asm__("ldmia %1, {r0-r2}\n ldmia %2, {r3-r5}\n"
                "smlad %0, r0, r3, %0\n smlad %0, r1, r4, %0\n smlad %0, r2, r5, %0"
                : "+r"(sum) : "r"(weights), "r"(x) : "r0", "r1", "r2", "r3", "r4", "r5", "memory");
    } else if ((count % 8) == 4) {
        __asm__("ldmia %1, {r0, r1}\n ldmia %2, {r2, r3}\n smlad %0, r0, r2, %0\n smlad %0, r1, r3, %0"
                : "+r"(sum) : "r"(weights), "r"(x) : "r0", "r1", "r2", "r3", "memory");
    } else if ((count % 8) == 2) {
        __asm__("ldr r0, [%1]\n ldr r1, [%2]\n smlad %0, r0, r1, %0"
                : "+r"(sum) : "r"(weights), "r"(x) : "r0", "r1", "memory");
    }
#elif defined(LMSSN_ARM_THUMB1)
    LMSSN_UNROLL_FULLY
    for (lmssn_int32_t i = 0; i < (count / 6); i++) { /* each word of two weights is split by SXTH and ASRS */
        __asm__(".syntax unified\n ldmia %1!, {r0-r2}\n"
                "ldmia %2!, {r3}\n sxth r4, r0\n muls r3, r4\n add %0, r3\n"
                "ldmia %2!, {r3, r4}\n asrs r0, r0, #16\n muls r3, r0\n add %0, r3\n sxth r0, r1\n muls r4, r0\n add %0, r4\n"
                "ldmia %2!, {r0, r3, r4}\n asrs r1, r1, #16\n muls r0, r1\n add %0, r0\n"
                "sxth r1, r2\n muls r3, r1\n add %0, r3\n asrs r2, r2, #16\n muls r4, r2\n add %0, r4"
                : "+r"(sum), "+l"(weights), "+l"(x) : : "r0", "r1", "r2", "r3", "r4", "cc", "memory");
    }
    if ((count % 6) == 4) {
        __asm__(".syntax unified\n ldmia %1!, {r0, r1}\n"
                "ldmia %2!, {r2, r3}\n sxth r4, r0\n muls r2, r4\n asrs r0, r0, #16\n muls r3, r0\n add %0, r2\n add %0, r3\n"
                "ldmia %2!, {r2, r3}\n sxth r4, r1\n muls r2, r4\n asrs r1, r1, #16\n muls r3, r1\n add %0, r2\n add %0, r3"
                : "+r"(sum), "+l"(weights), "+l"(x) : : "r0", "r1", "r2", "r3", "r4", "cc", "memory");
    } else if ((count % 6) == 2) {
        __asm__(".syntax unified\n ldr r0, [%1]\n"
                "ldmia %2!, {r2, r3}\n sxth r4, r0\n muls r2, r4\n asrs r0, r0, #16\n muls r3, r0\n add %0, r2\n add %0, r3"
                : "+r"(sum), "+l"(weights), "+l"(x) : : "r0", "r2", "r3", "r4", "cc", "memory");
    }
#else
    LMSSN_UNROLL_FULLY
    for (lmssn_int32_t i = 0; i < count; i++) {
        sum += (lmssn_int32_t)weights[i] * (lmssn_int32_t)x[i];
    }
#endif
    return sum;
}

/* The sum of floor((weights[i] * x[i] + offsets[i]) / 2^15)^2 */
LMSSN_INLINE lmssn_int32_t lmssn_sum_of_squares(
    const lmssn_int16_t weights[], const lmssn_int32_t offsets[], const lmssn_operand_t x[], lmssn_int32_t count)
{
#ifdef LMSSN_ARM_THUMB1
    register lmssn_int32_t sum __asm__("r12") = 0; /* the low registers are all taken */
#else
    lmssn_int32_t sum = 0;
#endif
#if defined(LMSSN_ARM_THUMB1)
    LMSSN_UNROLL_FULLY
    for (lmssn_int32_t i = 0; i < (count / 2); i++) {
        __asm__(".syntax unified\n ldmia %1!, {r0}\n ldmia %2!, {r2, r3}\n"
                "sxth r1, r0\n muls r2, r1\n asrs r0, r0, #16\n muls r3, r0\n"
                "ldmia %3!, {r0, r1}\n adds r2, r2, r0\n adds r3, r3, r1\n asrs r2, r2, #15\n asrs r3, r3, #15\n"
                "muls r2, r2\n muls r3, r3\n add %0, r2\n add %0, r3"
                : "+r"(sum), "+l"(weights), "+l"(x), "+l"(offsets) : : "r0", "r1", "r2", "r3", "cc", "memory");
    }
#else
    LMSSN_UNROLL_FULLY
    for (lmssn_int32_t i = 0; i < count; i++) {
        sum += lmssn_square_int32(lmssn_shift_right_int32(((lmssn_int32_t)weights[i] * (lmssn_int32_t)x[i]) + offsets[i], 15));
    }
#endif
    return sum;
}

#endif
