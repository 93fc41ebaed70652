// Runs a kernel's code on points that lie in memory in any way.
//
// The code takes dense, aligned columns that do not overlap. Any other column goes through a buffer, some points at
// a time. The file that includes this one describes the kernel's operands.
#include <string.h>

enum {
    LAB_OPERANDS = LAB_ARGUMENTS + LAB_RESULTS,
    // An array takes a word for its address, one for its stride and one for each extent. One more keeps this above 0.
    LAB_MOST_WORDS = 2 * LAB_OPERANDS + LAB_EXTENTS + 1,
    // The buffers together fit the first-level cache, unless there are many. Each is a multiple of the widest vector.
    LAB_BUFFER_POINTS = (32 / (LAB_OPERANDS + 1) + 1) * 64,
};

union lab_word {
    char *pointer;
    int64_t integer;
};

typedef int64_t lab_entry(int64_t count, const union lab_word *words);

// This is the kernel for one instruction set.
struct lab_code {
    const char *name;
    int vector_bits;
    lab_entry *one_point;
    // This runs one point with its loops divided among threads. It is null if none can be.
    lab_entry *divided;
    // There is one for each set of shared scalars. The last set is empty.
    lab_entry *batches[LAB_SETS];
};

struct lab_columns {
    lab_entry *entry;
    int set;
    void *const *data;
    const int64_t *steps;
    const int64_t *extents;
    int has_buffers;
    char is_buffered[LAB_OPERANDS + 1];
};

#ifdef __x86_64__
#include <cpuid.h>

static int lab_has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// This asks the CPU itself, since __builtin_cpu_supports finds nothing in a shared library from some linkers.
static int lab_widest_vector_bits(void) {
    // These say which registers the system saves for a thread: those of SSE and AVX, and those of AVX-512.
    enum { SAVES_AVX = 0x06, SAVES_AVX512 = 0xe0 };
    unsigned eax, ebx, ecx, edx, saved;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx)) return 128;
    if (!lab_has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_POPCNT)) return 128;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
    if (!lab_has_all(saved, SAVES_AVX) || !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) return 128;
    if (!lab_has_all(ebx, bit_AVX2 | bit_BMI | bit_BMI2)) return 128;
    unsigned avx512 = bit_AVX512F | bit_AVX512VL | bit_AVX512BW | bit_AVX512DQ | bit_AVX512CD;
    return lab_has_all(saved, SAVES_AVX512) && lab_has_all(ebx, avx512) ? 512 : 256;
}
#else
static int lab_widest_vector_bits(void) { return 128; }
#endif

static int lab_cpu_has(const struct lab_code *code) { return code->vector_bits <= lab_widest_vector_bits(); }

static const struct lab_code *lab_chosen_code;

// `codes` has the best one first, and ends with the plain one and a null.
static const struct lab_code *lab_code_in_use(const struct lab_code *const *codes) {
    const struct lab_code *code = __atomic_load_n(&lab_chosen_code, __ATOMIC_RELAXED);
    if (code) return code;
    while (!lab_cpu_has(*codes)) codes++;
    __atomic_store_n(&lab_chosen_code, *codes, __ATOMIC_RELAXED);
    return *codes;
}

static int lab_use_code(const struct lab_code *const *codes, const char *name) {
    for (; name && *codes; codes++) {
        if (strcmp((*codes)->name, name) == 0 && lab_cpu_has(*codes)) {
            __atomic_store_n(&lab_chosen_code, *codes, __ATOMIC_RELAXED);
            return 0;
        }
    }
    return -1;
}

// These compute the shapes of the arrays that a kernel fills. A size that overflows is one that no array has.
#define LAB_HELPER __attribute__((unused)) static inline

LAB_HELPER int64_t lab_min(int64_t a, int64_t b) { return a < b ? a : b; }

LAB_HELPER int64_t lab_max(int64_t a, int64_t b) { return a > b ? a : b; }

LAB_HELPER int64_t lab_sum(int64_t a, int64_t b) {
    int64_t sum;
    if (!__builtin_add_overflow(a, b, &sum)) return sum;
    return a < 0 ? -INT64_MAX : INT64_MAX;
}

LAB_HELPER int64_t lab_product(int64_t a, int64_t b) {
    int64_t product;
    if (!__builtin_mul_overflow(a, b, &product)) return product;
    return (a < 0) != (b < 0) ? -INT64_MAX : INT64_MAX;
}

// This rounds down. For a divisor of 0, the kernel's own check stops it.
LAB_HELPER int64_t lab_quotient(int64_t a, int64_t b) {
    if (b == 0 || b == -1) return lab_product(a, b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

LAB_HELPER int64_t lab_integer_at(const void *column, int64_t offset) {
    int64_t integer;
    memcpy(&integer, (const char *)column + offset, sizeof integer);
    return integer;
}

LAB_HELPER void lab_clear(void *array, int64_t bytes) {
    if (bytes > 0) memset(array, 0, (size_t)bytes);
}

static void lab_copy(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count, int bytes) {
    // With a constant size, each copy is one load and one store.
    if (bytes == 8) {
        for (int64_t i = 0; i < count; i++) memcpy(to + i * to_step, from + i * from_step, 8);
    } else if (bytes == 4) {
        for (int64_t i = 0; i < count; i++) memcpy(to + i * to_step, from + i * from_step, 4);
    } else {
        for (int64_t i = 0; i < count; i++) to[i * to_step] = from[i * from_step];
    }
}

// This runs `count` points, given the address of the first one's value of each operand, and returns a code.
static int64_t lab_enter(const struct lab_columns *columns, int64_t count, char *const *addresses) {
    union lab_word words[LAB_MOST_WORDS];
    union lab_word *word = words;
    const int64_t *extent = columns->extents;
    for (int k = 0; k < LAB_OPERANDS; k++) {
        (word++)->pointer = addresses[k];
        if (lab_operands[k].rank == 0) continue;
        (word++)->integer = columns->steps[k] / lab_operands[k].element_bytes;
        for (int axis = 0; axis < lab_operands[k].rank; axis++) (word++)->integer = *extent++;
    }
    return columns->entry(count, words) % LAB_CODES;
}

static int64_t lab_run_buffered(const struct lab_columns *columns, int64_t first, int64_t stop) {
    char buffers[LAB_OPERANDS + 1][LAB_BUFFER_POINTS * 8] __attribute__((aligned(64)));
    char *addresses[LAB_OPERANDS + 1];
    for (int64_t point = first; point < stop; point += LAB_BUFFER_POINTS) {
        int64_t count = lab_min(stop - point, LAB_BUFFER_POINTS);
        for (int k = 0; k < LAB_OPERANDS; k++) {
            int bytes = lab_operands[k].element_bytes;
            int64_t step = columns->steps[k];
            char *theirs = (char *)columns->data[k] + point * step;
            addresses[k] = columns->is_buffered[k] ? buffers[k] : theirs;
            int is_filled = step == 0 && point != first;
            if (columns->is_buffered[k] && k < LAB_ARGUMENTS && !is_filled) {
                lab_copy(buffers[k], bytes, theirs, step, count, bytes);
            }
        }
        int64_t code = lab_enter(columns, count, addresses);
        if (code != 0) return code;
        for (int k = LAB_ARGUMENTS; k < LAB_OPERANDS; k++) {
            int bytes = lab_operands[k].element_bytes;
            int64_t step = columns->steps[k];
            char *theirs = (char *)columns->data[k] + point * step;
            if (columns->is_buffered[k]) lab_copy(theirs, step, buffers[k], bytes, count, bytes);
        }
    }
    return 0;
}

// This is a piece for the threads. Its context is the columns.
static int64_t lab_run_range(char *context, int64_t first, int64_t stop) {
    const struct lab_columns *columns = (const struct lab_columns *)(void *)context;
    if (columns->has_buffers) return lab_run_buffered(columns, first, stop);
    char *addresses[LAB_OPERANDS + 1];
    for (int k = 0; k < LAB_OPERANDS; k++) addresses[k] = (char *)columns->data[k] + first * columns->steps[k];
    return lab_enter(columns, stop - first, addresses);
}

// This tells whether the bytes from the first to the last point of one scalar operand meet those of another.
static int lab_overlap(const struct lab_columns *columns, int64_t count, int one, int other) {
    int operands[2] = {one, other};
    uintptr_t low[2], high[2];
    for (int i = 0; i < 2; i++) {
        int64_t reach = (count - 1) * columns->steps[operands[i]];
        uintptr_t address = (uintptr_t)columns->data[operands[i]];
        low[i] = address + (uintptr_t)lab_min(reach, 0);
        high[i] = address + (uintptr_t)(lab_max(reach, 0) + lab_operands[operands[i]].element_bytes);
    }
    return low[0] < high[1] && low[1] < high[0];
}

// This tells whether two scalar operands are fields of the same records, so that no point touches another's.
static int lab_share_records(const struct lab_columns *columns, int one, int other) {
    int64_t step = columns->steps[one];
    int64_t offset = (int64_t)((uintptr_t)columns->data[other] - (uintptr_t)columns->data[one]);
    int64_t end = lab_max(lab_operands[one].element_bytes, offset + lab_operands[other].element_bytes);
    return step == columns->steps[other] && end - lab_min(offset, 0) <= lab_max(step, -step);
}

// This tells whether the points may run side by side. They may not in a ufunc's reduce or accumulate, say.
static int lab_points_are_apart(const struct lab_columns *columns, int64_t count) {
    const int64_t *extent = columns->extents;
    for (int k = 0; k < LAB_OPERANDS; k++) {
        int64_t dense_step = lab_operands[k].element_bytes;
        for (int axis = 0; axis < lab_operands[k].rank; axis++) dense_step *= *extent++;
        int64_t step = columns->steps[k];
        if (lab_operands[k].is_written && lab_max(step, -step) < dense_step) return 0;
        if (lab_operands[k].rank > 0 && step != 0 && step != dense_step) return 0;
    }
    for (int result = LAB_ARGUMENTS; result < LAB_OPERANDS; result++) {
        for (int k = 0; k < result; k++) {
            if (lab_operands[k].rank > 0 || !lab_overlap(columns, count, k, result)) continue;
            if (!lab_share_records(columns, k, result)) return 0;
        }
    }
    return 1;
}

// This returns the first set whose scalars all have a step of 0.
static int lab_set_for(const int64_t *steps) {
    for (int set = 0; set < LAB_SETS - 1; set++) {
        int fits = 1;
        for (int k = 0; k < LAB_ARGUMENTS; k++) {
            if (lab_operands[k].is_shared[set] && steps[k] != 0) fits = 0;
        }
        if (fits) return set;
    }
    return LAB_SETS - 1;
}

static void lab_choose_buffers(struct lab_columns *columns, int64_t count, int is_one_at_a_time) {
    for (int k = 0; k < LAB_OPERANDS; k++) {
        if (lab_operands[k].rank > 0) continue;
        int bytes = lab_operands[k].element_bytes;
        int is_dense = columns->steps[k] == bytes || lab_operands[k].is_shared[columns->set];
        int is_aligned = (uintptr_t)columns->data[k] % (uintptr_t)bytes == 0;
        int is_buffered = is_one_at_a_time || !is_dense || !is_aligned;
        // A point that misses a guard is run again, and must then find its arguments as they were.
        for (int other = 0; k >= LAB_ARGUMENTS && other < k && !is_buffered; other++) {
            is_buffered = lab_operands[other].rank == 0 && lab_overlap(columns, count, other, k);
        }
        columns->is_buffered[k] = (char)is_buffered;
        columns->has_buffers |= is_buffered;
    }
}

// This runs all the points, and returns 0 or a status.
static int lab_run(
    const struct lab_code *code, int64_t count, void *const *data, const int64_t *steps, const int64_t *extents) {
    if (count == 0) return 0;
    struct lab_columns columns = {code->one_point, LAB_SETS - 1, data, steps, extents, 0, {0}};
    const int *statuses = lab_statuses;
    int is_one_at_a_time = count == 1 || !lab_points_are_apart(&columns, count);
    if (!is_one_at_a_time) {
        columns.set = lab_set_for(steps);
        columns.entry = code->batches[columns.set];
    } else if (code->divided && lab_thread_count() > 1) {
        columns.entry = code->divided;
        statuses = lab_divided_statuses;
    }
    lab_choose_buffers(&columns, count, is_one_at_a_time);

    int64_t stop_code = 0;
    if (is_one_at_a_time) {
        for (int64_t point = 0; point < count && stop_code == 0; point++) {
            stop_code = lab_run_range((char *)&columns, point, point + 1);
        }
    } else if (count >= LAB_LEAST_POINTS_FOR_THREADS && lab_thread_count() > 1) {
        stop_code = lab_share(lab_run_range, (char *)&columns, count);
    } else {
        stop_code = lab_run_range((char *)&columns, 0, count);
    }
    return stop_code == LAB_CODE_NO_MEMORY ? LAB_STATUS_NO_MEMORY : statuses[stop_code];
}
