/* The sieve, for one word of 16 rows. Whole codes are read with loads of 16 bytes. */

#define BYTES_IN_RANGE(v) \
    ((uint)(((v) & 0xff) - low <= span) | (uint)(((v) >> 8 & 0xff) - low <= span) << 1 \
     | (uint)(((v) >> 16 & 0xff) - low <= span) << 2 | (uint)(((v) >> 24) - low <= span) << 3)
#define SHORTS_IN_RANGE(v) ((uint)(((v) & 0xffff) - low <= span) | (uint)(((v) >> 16) - low <= span) << 1)
#define INT_IN_RANGE(v) (uint)((v) - low <= span)
#define FOUR(test, v, bits) (test(v.x) | test(v.y) << bits | test(v.z) << 2 * bits | test(v.w) << 3 * bits)

/* The rows whose code is in the instruction's range. */
INLINE uint in_range(Bytes codes, const Instruction *in, uint word)
{
    __global const uint4 *vectors = (__global const uint4 *)codes;
    uint low = in->base, span = in->step, bits = 0;
    if (in->source == SOURCE_CODES1) {
        uint4 v = vectors[word];
        bits = FOUR(BYTES_IN_RANGE, v, 4);
    } else if (in->source == SOURCE_CODES2) {
        uint4 v = vectors[2 * word], w = vectors[2 * word + 1];
        bits = FOUR(SHORTS_IN_RANGE, v, 2) | FOUR(SHORTS_IN_RANGE, w, 2) << 8;
    } else if (in->source == SOURCE_CODES4) {
#pragma unroll
        for (uint i = 0; i < 4; i++) {
            uint4 v = vectors[4 * word + i];
            bits |= FOUR(INT_IN_RANGE, v, 1) << 4 * i;
        }
    } else {
#pragma unroll 4
        for (uint i = 0; i < 8; i++) {
            ulong2 v = ((__global const ulong2 *)codes)[8 * word + i];
            bits |= ((uint)(v.x - in->base <= in->step) | (uint)(v.y - in->base <= in->step) << 1) << 2 * i;
        }
    }
    return bits;
}

/* Of the `wanted` rows, those whose bucket is in the range; and in the high half, those of them whose
 * code surely is. It reads planes only while some row has matched an end of the range in every bit. */
INLINE uint in_buckets(Bytes data, const Instruction *in, uint word, uint rows, uint wanted)
{
    __global const ushort *planes = (__global const ushort *)data + word;
    const ulong low = in->base, high = in->base + in->step;
    uint above = 0, below = 0, at_low = wanted, at_high = wanted;
    for (int bit = in->bits - 1; bit >= 0 && (at_low | at_high) != 0; bit--, planes += plane_words(rows)) {
        const uint set = *planes, low_bit = -(uint)(low >> bit & 1), high_bit = -(uint)(high >> bit & 1);
        above |= at_low & set & ~low_bit;
        below |= at_high & ~set & high_bit;
        at_low &= ~(set ^ low_bit);
        at_high &= ~(set ^ high_bit);
    }
    const uint inside = (above | at_low) & (below | at_high);
    const uint mixed = (in->argument & LOW_IS_MIXED ? at_low : 0) | (in->argument & HIGH_IS_MIXED ? at_high : 0);
    return inside | (inside & ~mixed) << WORD_ROWS;
}

/* The rows that may pass, and in the high half those that surely do. */
INLINE uint sieve_word(const Machine *m, const Program *program, uint row)
{
    const uint word = row / WORD_ROWS;
    uint passing = BOTH_HALVES(existing(row, program->rows)), clause = 0;
    for (uint next = program->first; next < program->sieve_end && passing != 0; next++) {
        const Instruction in = m->instructions[next];
        if (in.op == OP_REFINE_ALL) {
            passing &= 0xffff;
        } else if (in.op == OP_EXCLUDE) {
            passing &= ~BOTH_HALVES(((__global const ushort *)data_of(m, &in))[word]);
        } else {
            clause |= in.source == SOURCE_PLANES ? in_buckets(data_of(m, &in), &in, word, program->rows, passing & 0xffff)
                                                 : BOTH_HALVES(in_range(data_of(m, &in), &in, word));
            if (in.op == OP_RANGE_AND) {
                passing &= clause;
                clause = 0;
            }
        }
    }
    return passing;
}

/* The report of the rows that the sieve has passed without being sure. */
INLINE uint to_refine(uint sieved) { return BOTH_HALVES((sieved ^ sieved >> WORD_ROWS) & 0xffff); }
