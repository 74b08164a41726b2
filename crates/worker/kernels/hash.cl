/* Hash tables with keys of several words, which need only 32-bit atomics. Wider ones claim two words at once.
 *
 * A key is claimed word by word: whoever finds another's word moves on, and whoever gets past a word
 * tries the next. So every slot ends up with some row's whole key, and nobody waits. Each word has its
 * top bit set, which tells it from an empty one. Word w of a key is key[w * spacing].
 */

#define TAKEN 0x80000000u

INLINE uint scramble(uint bits)
{
    bits *= 0x9e3779b1u;
    bits = (bits ^ bits >> 15) * 0x85ebca77u;
    return bits ^ bits >> 13;
}

/* The hash of a key starts as 0, and takes in each word. */
INLINE uint hash_word(uint hash, uint word) { return scramble(hash ^ word); }

/* The slot comes from the hash's high bits, so the partition and the sketch scramble it again. */
INLINE bool is_in_partition(const HashTable *t, uint hash)
{
    return t->partitions == 1 || mul_hi(scramble(~hash), t->partitions) == t->partition;
}

INLINE uint first_slot(const HashTable *t, uint hash) { return mul_hi(hash, t->slots); }

INLINE uint next_slot(const HashTable *t, uint slot, uint tries)
{
    return slot + tries < t->slots ? slot + tries : slot + tries - t->slots;
}

/* What is claimed at once. A read of two words may be torn, and then has a half of zeros. */
#ifdef WIDE_ATOMICS
typedef ulong Unit;
#define UNIT_WORDS 2
#define READ_UNIT(p) GUESS64(p)
#define IS_TAKEN(unit) ((unit) >> 63 & (unit) >> 31 & 1)
#define CLAIM_UNIT(p, wanted) atom_cmpxchg(p, 0, wanted)
#else
typedef uint Unit;
#define UNIT_WORDS 1
#define READ_UNIT(p) PEEK32(p)
#define IS_TAKEN(unit) ((unit) != 0)
#define CLAIM_UNIT(p, wanted) atomic_cmpxchg(p, 0, wanted)
#endif

/* The search for one key, which has come to word `word` of a slot. */
typedef struct {
    uint slot, word, tries;
} Search;

INLINE bool goes_on(const HashTable *t, const Search *s) { return s->word < t->key_words && s->tries <= MAX_PROBES; }

INLINE __global Unit *held_unit(__global uint *keys, const HashTable *t, const Search *s)
{
    return (__global Unit *)(keys + (size_t)s->slot * t->stride + s->word);
}

INLINE Unit wanted_unit(const HashTable *t, const Search *s, const uint *key, uint spacing)
{
    const uint next = UNIT_WORDS > 1 && s->word + 1 < t->key_words ? key[(s->word + 1) * spacing] : TAKEN;
    return (Unit)upsample(next, key[s->word * spacing]);
}

/* Moves on to the next unit or the next slot. `found` is 0 if this search has claimed the unit. There is no
 * branch, so that the work-items of a GPU take each step together. */
INLINE void advance(const HashTable *t, Search *s, Unit found, Unit wanted)
{
    const bool matches = found == 0 || found == wanted;
    s->word = matches ? s->word + UNIT_WORDS : 0;
    s->slot = matches ? s->slot : next_slot(t, s->slot, s->tries);
    s->tries += !matches;
}

/* The slot of a key, or `slots` if there is no room. Exactly one caller learns that a key is new. */
INLINE uint insert_key(__global uint *keys, const HashTable *t, uint hash, const uint *key, uint spacing,
                       bool *is_new)
{
    Search s = {first_slot(t, hash), 0, 1};
    Unit found;
    do {
        const Unit wanted = wanted_unit(t, &s, key, spacing);
        found = READ_UNIT(held_unit(keys, t, &s));
        if (!IS_TAKEN(found))
            found = CLAIM_UNIT(held_unit(keys, t, &s), wanted);
        advance(t, &s, found, wanted);
    } while (goes_on(t, &s));
    *is_new = found == 0;
    return s.tries <= MAX_PROBES ? s.slot : t->slots;
}

/* Each work-group counts keys in HyperLogLog sketches of its own, which follow its groups in local memory.
 * From them the host learns how large a table that has overflowed must be. */
INLINE __local uint *local_sketches(const Machine *m) { return (__local uint *)(m->groups + local_group_words(m)); }

INLINE void sketch_key(__local uint *registers, uint hash)
{
    const uint bits = scramble(hash), rank = clz(bits | (SKETCH_REGISTERS - 1)) + 1;
    __local uint *at = registers + bits % SKETCH_REGISTERS;
#if GROUP_SIZE > 1
    if (PEEK32(at) < rank)
        atomic_max(at, rank);
#else
    *at = max(*at, rank);
#endif
}

INLINE void flush_sketches(const Machine *m)
{
    __global uint *registers = (__global uint *)(m->out + m->launch->sketches_at);
    for (uint i = get_local_id(0); i < m->launch->sketches * SKETCH_REGISTERS; i += GROUP_SIZE)
        if (PEEK32(registers + i) < local_sketches(m)[i])
            atomic_max(registers + i, local_sketches(m)[i]);
}

/* Loads a slot early, so that a CPU's misses for several rows overlap. A GPU has other work-items for that. */
#if GROUP_SIZE == 1 && !defined(CHECKED_RACES)
#define TOUCH(p) (void)*(volatile __global const uint *)(p)
#else
#define TOUCH(p)
#endif
