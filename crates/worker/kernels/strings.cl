/* Kernels that read dictionaries. A work-item takes a run of `share` entries, strings or rows.
 *
 * work   A Dictionary for each, and then the tokens of any patterns.
 *
 * A dictionary is 0 and the end of each entry, and from the next word on their bytes, followed by two spare
 * words. It is sorted by those bytes. The ends come from the data, so each is held within the dictionary.
 */

typedef struct {
    ulong address;
    uint slab, entries, bytes;
    uint first; /* its first entry's id, or that entry's bit in the bitmaps */
} Dictionary;

typedef struct {
    __global const uint *offsets;
    __global const ulong *words;
    uint entries, bytes;
} Entries;

typedef struct {
    __global const ulong *words;
    uint start, end;
} String;

#define STRING_PARAMETERS \
    SLAB_PARAMETERS, __global const Dictionary *work, __global const uint *input, __global uint *out, uint count, uint share
#define EACH_BYTE(byte) ((ulong)(byte) * 0x0101010101010101ul)
#define SHARE_END min(((uint)get_global_id(0) + 1) * share, count)

INLINE Entries entries_at(Bytes data, uint entries, uint bytes)
{
    return (Entries){(__global const uint *)data, (__global const ulong *)data + entries / 2 + 1, entries, bytes};
}

INLINE Entries entries_of(const Bytes *slabs, __global const Dictionary *d)
{
    return entries_at(slabs[d->slab] + d->address, d->entries, d->bytes);
}

INLINE String entry(const Entries *e, uint key)
{
    const uint end = min(e->offsets[key + 1], e->bytes);
    return (String){e->words, min(e->offsets[key], end), end};
}

INLINE uint byte_at(const String *s, uint at) { return ((Bytes)s->words)[at]; }

/* The eight bytes from `at` on. */
INLINE ulong word_at(const String *s, uint at)
{
    return s->words[at / 8] >> at % 8 * 8 | s->words[at / 8 + 1] << 1 << (63 - at % 8 * 8);
}

/* The eight bytes that start one to seven bytes into `low`. */
INLINE ulong straddling(ulong low, ulong high, uint bytes)
{
#ifdef CHECKED_RACES
    volatile /* Oclgrind lacks the funnel shift that the compiler would make. */
#endif
    const ulong top = high << (64 - 8 * bytes);
    return low >> 8 * bytes | top;
}

INLINE uint lowest_byte(ulong bits) { return (63 - clz(bits & -bits)) / 8; }

/* Negative, zero or positive. */
INLINE int compare(const String *a, const String *b)
{
    const uint shared = min(a->end - a->start, b->end - b->start);
    for (uint at = 0; at < shared; at += 8) {
        const ulong x = word_at(a, a->start + at), y = word_at(b, b->start + at);
        if (x != y) {
            const uint byte = lowest_byte(x ^ y);
            if (at + byte < shared)
                return (int)(x >> 8 * byte & 0xff) - (int)(y >> 8 * byte & 0xff);
        }
    }
    return (int)(a->end - a->start) - (int)(b->end - b->start);
}

/* How many entries sort before `s`, of which `low` are known to. It goes on from there in steps that start at
 * `step` and double, and so is quick if the answer is near. */
INLINE uint lower_bound(const Entries *e, const String *s, uint low, uint step, bool *is_equal)
{
    uint high = e->entries;
    *is_equal = false;
    while (low < high) {
        const uint middle = low + min(step - 1, (high - low) / 2);
        const String held = entry(e, middle);
        const int order = compare(&held, s);
        if (order == 0) {
            *is_equal = true;
            return middle;
        }
        low = order < 0 ? middle + 1 : low;
        high = order < 0 ? high : middle;
        step = min(2 * step, e->entries);
    }
    return low;
}

/* The last dictionary whose `first` is at most `number`. */
INLINE uint dictionary_of(__global const Dictionary *work, uint dictionaries, uint number)
{
    uint low = 0, high = dictionaries;
    while (high - low > 1) {
        const uint middle = (low + high) / 2;
        low = work[middle].first <= number ? middle : low;
        high = work[middle].first <= number ? high : middle;
    }
    return low;
}

/* The first position from `at` on where the first three tokens may match, or one at or beyond the end. The first
 * is a byte. A pattern is followed by two tokens that are none. */
INLINE uint seek(const String *s, uint at, __global const ushort *tokens, bool folds)
{
    const ulong second = -(ulong)(tokens[1] < 256), third = second & -(ulong)(tokens[2] < 256);
    const ulong kept = folds ? EACH_BYTE(0xdf) : ~0ul;
    const ulong a = EACH_BYTE(tokens[0] & 0xff), b = EACH_BYTE(tokens[1] & 0xff), c = EACH_BYTE(tokens[2] & 0xff);
    ulong passed = (1ul << at % 8 * 8) - 1, word = s->words[at / 8];
    for (at -= at % 8; at < s->end; at += 8, passed = 0) {
        const ulong next = s->words[at / 8 + 1];
        const ulong differing =
            ((word ^ a) | (straddling(word, next, 1) ^ b) & second | (straddling(word, next, 2) ^ c) & third) & kept |
            passed;
        /* The lowest bit of this is in the lowest byte that is zero. */
        const ulong zeros = (differing - EACH_BYTE(1)) & ~differing & EACH_BYTE(0x80);
        if (zeros != 0)
            return at + lowest_byte(zeros);
        word = next;
    }
    return at;
}

/* After a mismatch, the last run takes one more byte. Earlier runs never need to. */
INLINE bool matches(const String *s, __global const ushort *tokens, uint count, bool folds)
{
    uint at = s->start, next = 0, run = count, run_end = 0;
    while (next < count || at < s->end) {
        const uint token = tokens[next];
        if (next < count && token == ANY_RUN) {
            if (next + 1 == count)
                return true;
            run = next++;
            run_end = at = seek(s, at, tokens + next, folds);
            if (at >= s->end)
                return false;
            continue;
        }
        const uint byte = byte_at(s, at), folded = folds && byte - 'A' < 26 ? byte + ('a' - 'A') : byte;
        if (next < count && at < s->end && (token >= 256 || token == folded)) {
            at++, next++;
            while (token == ANY_CHARACTER && at < s->end && (byte_at(s, at) & 0xc0) == 0x80)
                at++;
        } else if (run < count) {
            next = run, at = run_end + 1;
        } else {
            return false;
        }
    }
    return true;
}

/* Sets the bit of each entry that matches, among `count` from `from` on. Each pattern is the count of its tokens,
 * those, and two more. */
__kernel void match_entries(STRING_PARAMETERS, uint from, uint dictionaries, uint patterns, uint all, uint folds)
{
    Bytes slabs[SLABS];
    GATHER_SLABS(slabs);
    for (uint bit = from + get_global_id(0) * share; bit < from + SHARE_END;) {
        __global const Dictionary *d = work + dictionary_of(work, dictionaries, bit);
        const Entries e = entries_of(slabs, d);
        const uint first = d->first;
        do {
            if (bit - first >= e.entries)
                continue;
            const String s = entry(&e, bit - first);
            __global const ushort *tokens = (__global const ushort *)(work + dictionaries);
            bool outcome = all;
            for (uint p = 0; p < patterns && outcome == (bool)all; p++, tokens += *tokens + 3)
                outcome = matches(&s, tokens + 1, *tokens, folds);
            if (outcome)
                atomic_or(out + bit / 32, 1u << bit % 32);
        } while (++bit < min(from + SHARE_END, first + e.entries));
    }
}

/* Sets the bit of each entry unless the one before it has the same first `fields` fields, with their delimiters. */
__kernel void mark_runs(STRING_PARAMETERS, uint dictionaries, uint delimiter, uint fields)
{
    Bytes slabs[SLABS];
    GATHER_SLABS(slabs);
    for (uint bit = get_global_id(0) * share; bit < SHARE_END; bit++) {
        __global const Dictionary *d = work + dictionary_of(work, dictionaries, bit);
        const Entries e = entries_of(slabs, d);
        const uint key = bit - d->first;
        if (key >= e.entries)
            continue;
        const String s = entry(&e, key), last = entry(&e, key - (key > 0));
        const uint shared = key > 0 ? min(s.end - s.start, last.end - last.start) : 0;
        uint left = fields;
        for (uint at = 0; at < shared && left > 0 && byte_at(&s, s.start + at) == byte_at(&last, last.start + at); at++)
            left -= byte_at(&s, s.start + at) == delimiter;
        if (left > 0)
            atomic_or(out + bit / 32, 1u << bit % 32);
    }
}

/* `input` is a dictionary of `strings` entries, in any order. Gives the key of each in each dictionary. */
__kernel void locate_strings(STRING_PARAMETERS, uint strings, uint bytes)
{
    Bytes slabs[SLABS];
    GATHER_SLABS(slabs);
    const Entries wanted = entries_at((Bytes)input, strings, bytes);
    for (uint i = get_global_id(0) * share; i < SHARE_END; i++) {
        const Entries e = entries_of(slabs, work + i / strings);
        const String s = entry(&wanted, i % strings);
        bool is_equal;
        const uint key = lower_bound(&e, &s, 0, e.entries, &is_equal);
        out[i] = is_equal ? key : NOT_FOUND;
    }
}

/* `input` has `count` ids. Each of their strings starts on a word. */
__kernel void decode_ids(STRING_PARAMETERS, uint dictionaries, uint capacity)
{
    Bytes slabs[SLABS];
    GATHER_SLABS(slabs);
    for (uint i = get_global_id(0) * share; i < SHARE_END; i++) {
        __global const Dictionary *d = work + dictionary_of(work, dictionaries, input[i]);
        const Entries e = entries_of(slabs, d);
        const String s = input[i] - d->first < e.entries ? entry(&e, input[i] - d->first) : (String){e.words, 0, 0};
        const uint len = s.end - s.start, at = atomic_add(out, (len + 7) / 8 * 8);
        out[2 + 2 * i] = at, out[3 + 2 * i] = len;
        if (at <= capacity && len <= capacity - at)
            for (uint done = 0; done < len; done += 8)
                ((__global ulong *)out)[1 + count + (at + done) / 8] = word_at(&s, s.start + done);
    }
}

/* Gives each entry of the dictionary `numbered` its length, id or rank. Both it and those that are searched are
 * sorted, so a run of entries is merged with each of them. */
__kernel void number_entries(STRING_PARAMETERS, uint numbered, uint searched, uint form)
{
    Bytes slabs[SLABS];
    GATHER_SLABS(slabs);
    const Entries e = entries_of(slabs, work + numbered);
    const uint start = get_global_id(0) * share, first = work[numbered].first;
    for (uint key = start; key < SHARE_END; key++) {
        const String s = entry(&e, key);
        uint length = s.end - s.start;
        for (uint at = s.start; form == FORM_CHARACTERS && at < s.end; at++)
            length -= (byte_at(&s, at) & 0xc0) == 0x80;
        out[key] = form == FORM_IDS ? first + key : form == FORM_RANKS ? 1 : length;
    }
    for (uint number = 0; number < searched; number++) {
        const Entries other = entries_of(slabs, work + number);
        for (uint key = start, low = 0, step = other.entries; key < SHARE_END; key++) {
            const uint known = out[key];
            if (form == FORM_IDS && known < first)
                continue;
            const String s = entry(&e, key);
            bool is_equal;
            low = lower_bound(&other, &s, low, step, &is_equal);
            step = 1;
            if (form == FORM_RANKS)
                out[key] = known + 2 * low + (is_equal & known & 1);
            else if (is_equal)
                out[key] = work[number].first + low;
        }
    }
}

/* Gives each row the number of its entry, or 0. `out` has room for the rows at `rows_at`, after the entries'
 * numbers. The codes are at the address of the last Dictionary. */
__kernel void number_rows(STRING_PARAMETERS, uint codes, uint width, uint first_code, uint least, uint step,
                          uint entries, uint rows_at)
{
    Bytes slabs[SLABS];
    GATHER_SLABS(slabs);
    const Bytes data = slabs[work[codes].slab] + work[codes].address;
    for (uint row = get_global_id(0) * share; row < SHARE_END; row++) {
        const uint code = code_at(data, width, row);
        const uint key = least + (code - first_code) * step;
        out[rows_at + row] = code >= first_code && key < entries ? out[key] : 0;
    }
}
