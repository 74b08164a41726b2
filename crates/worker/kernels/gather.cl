/* Clears a table of groups, and reads a finished one. A work-item takes a run of `share` slots or keys. */

/* Appends the groups in some slots to the records, which follow a count in `out`. The slots are those in
 * `list`, or else those from `first` on. A table without keys gives each record its slot's number. */
__kernel void gather(__global ulong *table, __global const uint *list, __global ulong *out, uint slots,
                     uint slot_words, uint record_words, uint first, uint count, uint capacity, uint removes,
                     uint share)
{
    const uint start = get_global_id(0) * share;
    for (uint i = start; i < min(start + share, count); i++) {
        const uint slot = list ? list[i] : first + i;
        __global ulong *held = table + (size_t)min(slot, slots - 1) * slot_words;
        if (slot >= slots || held[0] == 0)
            continue;
        const uint at = atomic_inc((__global uint *)out);
        if (at >= capacity)
            continue;
        for (uint w = 0; w < record_words; w++)
            out[1 + (size_t)at * record_words + w] = w < slot_words ? held[w] : slot;
        if (removes)
            held[0] = 0;
    }
}

/* Gives the slot of each key, or NOT_FOUND. */
__kernel void find_keys(__global const uint *buffer, __global const uint *wanted, __global uint *out,
                        HashTable t, uint count, uint share)
{
    const uint start = get_global_id(0) * share;
    for (uint i = start; i < min(start + share, count); i++) {
        uint key[MAX_KEY_WORDS], found = NOT_FOUND, hash = 0;
        for (uint w = 0; w < t.key_words; w++)
            hash = hash_word(hash, key[w] = wanted[(size_t)i * t.key_words + w] | TAKEN);
        uint slot = first_slot(&t, hash);
        for (uint tries = 1; tries <= MAX_PROBES && found == NOT_FOUND; slot = next_slot(&t, slot, tries++)) {
            __global const uint *held = buffer + t.first + (size_t)slot * t.stride;
            if (held[0] == 0)
                break;
            uint w = 0;
            while (w < t.key_words && held[w] == key[w])
                w++;
            found = w == t.key_words ? slot : NOT_FOUND;
        }
        out[i] = found;
    }
}

/* Fills `count` vectors with zeros, several times as fast as some drivers fill a buffer. */
__kernel void clear(__global uint4 *buffer, ulong count, uint share)
{
    const ulong start = (ulong)get_global_id(0) * share;
    for (ulong i = start; i < min(start + share, count); i++)
        buffer[i] = 0;
}
