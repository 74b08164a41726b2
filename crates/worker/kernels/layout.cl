/* What a launch is given, and what it gives back.
 *
 * slab0..slab15  Chunks: the codes or planes of one column of one segment, or a deletion mask. Each
 *                starts on a multiple of 128 bytes, and is padded to one.
 * work           A Launch, its Programs, its HashTables, each cell's instruction, the Instructions, and
 *                look-up tables.
 * out            An Outcome, the groups if they are few, the sketches, and the selection. All but that
 *                start as zeros.
 * table          The buffer that has the groups, which may be `out`.
 * output         The sets of DISTINCT aggregates, or the columns that are written.
 * records        The table of groups whose slots are this launch's rows, or the workspace with its key filters.
 *
 * A batch runs the scans of several queries at once. `work` and `out` then have a part for each of its `members`, at
 * distances of `work_stride` and `out_stride` words. The work-groups go to the members in turn, so that scans of the
 * same columns meet in the device's cache.
 *
 * The host defines OP_* and SOURCE_* (see program.rs in the core for their meaning), GROUP_SIZE, TILE_WORDS, the
 * core's constants, and what the device has: DOUBLES, WIDE_ATOMICS, WIDE_MAXIMUM, NVIDIA and INDEPENDENT_THREADS.
 * It has checked every address and argument; only numbers that come from the data need a check here.
 */

#pragma OPENCL FP_CONTRACT OFF
#ifdef DOUBLES
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#ifdef WIDE_ATOMICS
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
#ifdef WIDE_MAXIMUM
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#endif

/* A word is 16 adjacent rows; a tile is the rows that a work-group takes at once. */
#define WORD_ROWS 16
#define TILE_ROWS (TILE_WORDS * WORD_ROWS)
#define BOTH_HALVES(bits) ((uint)(bits) * 0x10001u)
#define SLABS 16
#define INLINE static inline __attribute__((always_inline))
/* The host may start a kernel's work-groups in several slices. This numbers them across all slices. */
#define WORK_GROUP ((uint)(get_group_id(0) + get_global_offset(0) / GROUP_SIZE))

typedef struct {
    uint tiles;
    uint programs;
    uint slots, cells, slot_words;
    uint replicas; /* copies of all groups in local memory, or 0 */
    uint cached;   /* otherwise, how many groups may be kept there: 0 or a power of two */
    uint sketches; /* one for each HashTable, or none */
    uint output_rows; /* the room for rows that are appended */
    uint filter_words;   /* the size of `records`, where that has key filters */
    uint work_groups;
    uint sharers;        /* how many work-groups share each tile */
    uint scatter;        /* the distance between the first tiles of successive work-groups */
    uint selection_capacity;
    uint record_bytes;
    uint hashed_at, folds_at, instructions_at, tables_at; /* in words of 8 bytes, within `work` */
    uint groups_at;                                       /* the same within `table` */
    uint sketches_at, selection_at;                            /* the same within `out` */
} Launch;

/* The keys of the groups, or of a set. */
typedef struct {
    ulong first; /* the first slot's key, in words of 4 bytes within its buffer */
    uint slots, key_words, stride;
    uint partition, partitions;
    uint padding;
} HashTable;

typedef struct {
    uint rows;
    uint first_tile, end_tile;
    uint first, prefilter_end, end; /* instructions */
    uint approximate;           /* whether the prefilter reads planes, or leaves rows to refine */
    uint first_record;
} Program;

typedef struct {
    uchar op, source, slab, bits;
    uint argument;
    ulong address;
    ulong base, step;
} Instruction;

typedef struct {
    uint selection;
    uint overflowed; /* a bit for each HashTable */
    uint appended, padding;
} Outcome;

typedef __global const uchar *Bytes;

typedef struct {
    __global const Launch *launch;
    __global const Program *programs;
    __global const Instruction *instructions;
    __global const ulong *tables;
    __local Bytes *slabs;
    __global ulong *out, *table;
    __global uchar *output;
    Bytes records;
    __local ulong *groups;
    __local uint *reports; /* for each word of the tile: 16 bits selected, then 16 undecided; a row
                            * with both is to be refined */
} Machine;

#define SLAB_PARAMETERS                                                                            \
    Bytes slab0, Bytes slab1, Bytes slab2, Bytes slab3, Bytes slab4, Bytes slab5, Bytes slab6,     \
    Bytes slab7, Bytes slab8, Bytes slab9, Bytes slab10, Bytes slab11, Bytes slab12, Bytes slab13, \
    Bytes slab14, Bytes slab15

#define PARAMETERS                                                                                 \
    __global const ulong *restrict work, __global ulong *out, __local ulong *groups,               \
    __global ulong *table, __global uchar *output, Bytes records, SLAB_PARAMETERS,                 \
    uint members, uint work_stride, uint out_stride

#define MACHINE(slabs, reports)                                                                    \
    machine(work + WORK_GROUP % members * work_stride, out + WORK_GROUP % members * out_stride,    \
            groups, table + WORK_GROUP % members * out_stride, output, records, slabs, reports)

#define GATHER_SLABS(s)                                                                            \
    s[0] = slab0, s[1] = slab1, s[2] = slab2, s[3] = slab3, s[4] = slab4, s[5] = slab5,            \
    s[6] = slab6, s[7] = slab7, s[8] = slab8, s[9] = slab9, s[10] = slab10, s[11] = slab11,        \
    s[12] = slab12, s[13] = slab13, s[14] = slab14, s[15] = slab15

INLINE Machine machine(__global const ulong *work, __global ulong *out, __local ulong *groups,
                       __global ulong *table, __global uchar *output, Bytes records,
                       __local Bytes *slabs, __local uint *reports)
{
    Machine m;
    m.launch = (__global const Launch *)work;
    m.programs = (__global const Program *)(m.launch + 1);
    m.instructions = (__global const Instruction *)(work + m.launch->instructions_at);
    m.tables = work + m.launch->tables_at;
    m.slabs = slabs;
    m.out = out;
    m.table = table;
    m.output = output;
    m.records = records;
    m.groups = groups;
    m.reports = reports;
    return m;
}

INLINE __global Outcome *outcome(const Machine *m) { return (__global Outcome *)m->out; }

INLINE Bytes data_of(const Machine *m, const Instruction *in)
{
    return in->source == SOURCE_TABLE ? (Bytes)(m->tables + in->address) : m->slabs[in->slab] + in->address;
}

/* The number of the program that holds `tile`, which is not before `from`. */
INLINE uint program_of(const Machine *m, uint tile, uint from)
{
    if (tile < m->programs[from].end_tile)
        return from;
    uint low = from + 1, high = m->launch->programs - 1;
    while (low < high) {
        uint middle = (low + high) / 2;
        if (tile < m->programs[middle].end_tile)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* The rows of the word at `row` that the segment has. */
INLINE uint existing(uint row, uint rows)
{
    return row >= rows ? 0 : 0xffffu >> (WORD_ROWS - min(rows - row, (uint)WORD_ROWS));
}

/* The distance between the planes of a sketch. */
INLINE uint plane_words(uint rows) { return (rows + 63) / 64 * 4; }

/* A width of 0 is for a column whose codes are all 0. */
INLINE ulong code_at(Bytes codes, uint width, uint row)
{
    return width == 4   ? ((__global const uint *)codes)[row]
           : width == 2 ? ((__global const ushort *)codes)[row]
           : width == 1 ? codes[row]
           : width == 8 ? ((__global const ulong *)codes)[row]
                        : 0;
}

INLINE uint lowest_bit(uint bits) { return 31 - clz(bits & -bits); }

INLINE void write_word(const Machine *m, uint address, uint program, uint row, uint report)
{
    if (address < m->launch->selection_capacity)
        m->out[m->launch->selection_at + address] = upsample(report, program << 16 | row / WORD_ROWS);
}
