// Runs a block's threads as fibres, in the order least kind to a pipeline: each warp runs on to its next barrier
// before the next warp starts, and an asynchronous copy spoils its target at once but lands only when waited for.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include "shim.h"

Index threadIdx, blockIdx;
alignas(128) char memory[256 << 10];

namespace {
typedef long long Word;
typedef void Kernel(Word, Word, Word, Word, Word, Word, Word, Word, Word);
enum State { READY, COLLECTIVE, BARRIER, DONE };
struct Copy { unsigned to; const char* from; int group; };
struct Thread {
    jmp_buf context;
    State state;
    void (*collective)(Thread*);
    unsigned address, words[4];
    double a[8], b[4], c[4];
    Copy copies[256];
    int copy_count, groups;
    char stack[64 << 10];
} threads[256];
jmp_buf scheduler;
Kernel* kernel;
const Word *arguments, *extents;
unsigned shared_bytes;
int mma_depth;
bool half_sums;
const char* fault;

Thread& self() { return threads[threadIdx.x]; }

void pause(State state, void (*collective)(Thread*) = nullptr) {
    self().state = state, self().collective = collective;
    if (!_setjmp(self().context)) _longjmp(scheduler, 1);
}

void resume(int thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(self().context, 1);
}

void live() {
    for (const Word* a;; a = arguments, kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8])) pause(DONE);
}

__attribute__((constructor)) void create_fibres() {
    for (threadIdx.x = 0; threadIdx.x < 256; threadIdx.x++) {
        static ucontext_t context;
        getcontext(&context);
        context.uc_stack = {self().stack, 0, sizeof self().stack};
        makecontext(&context, live, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
}

void run_warp(int first) {
    for (Thread* warp = threads + first; !fault; warp->collective(warp)) {
        int waiting = 0;
        for (int lane = 0; lane < 32; lane++) {
            if (warp[lane].state < BARRIER) resume(first + lane);
            waiting += warp[lane].state == COLLECTIVE && warp[lane].collective == warp->collective;
        }
        if (waiting % 32) fault = "a warp diverges at a collective instruction";
        if (waiting < 32) return;
    }
}

bool in_shared(unsigned address) {
    if (address % 16 || address + 16 > shared_bytes) fault = "a shared address is misaligned or out of range";
    return !fault;
}

// Lanes 8i to 8i+7 name the rows of matrix i. A lane receives word lane%4 of row lane/4 of each.
void read_matrices(Thread* warp) {
    for (int i = 0; i < 4; i++) {
        int banks = 0;
        for (int lane = 0; lane < 32; lane++) {
            const unsigned row = warp[8 * i + lane / 4].address;
            if (in_shared(row)) memcpy(&warp[lane].words[i], memory + row + lane % 4 * 4, 4);
            banks |= 1 << row / 16 % 8;
        }
        if (banks != 255) fault = "ldmatrix has a bank conflict";
    }
}

double binade(double x) { return __longlong_as_double(__double_as_longlong(x) & 0x7ffLL << 52); }

double truncating_dot(const double* a, const double* b, double c) {
    double top = binade(c), plain = c;
    for (int k = 0; k < mma_depth; k++) {
        const double own = binade(a[k]) * binade(b[k]);
        top = own > top ? own : top, plain += a[k] * b[k];
    }
    if (top == 0 || !isfinite(plain)) return plain;
    const double scale = 0x1p25 / top;
    long long units = c * scale;
    for (int k = 0; k < mma_depth; k++) units += (long long)(a[k] * b[k] * scale);
    const double sum = units / scale;
    return half_sums ? sum : fabs((float)sum) > fabs(sum) ? nextafterf(sum, 0) : (float)sum;
}

// The fragment layouts of the PTX manual, element by element, with g = lane / 4 and t = lane % 4.
void multiply_16_by_8(Thread* warp) {
    double a[16][16], b[8][16];
    for (int lane = 0; lane < 32; lane++) {
        const int g = lane / 4, t = lane % 4;
        const Thread& own = warp[lane];
        if (mma_depth == 16) {
            for (int i = 0; i < 8; i++) a[g + (i & 2 ? 8 : 0)][2 * t + i % 2 + (i >= 4 ? 8 : 0)] = own.a[i];
            for (int i = 0; i < 4; i++) b[g][2 * t + i % 2 + (i >= 2 ? 8 : 0)] = own.b[i];
        } else {
            for (int i = 0; i < 4; i++) a[g + (i % 2 ? 8 : 0)][t + (i >= 2 ? 4 : 0)] = own.a[i];
            for (int i = 0; i < 2; i++) b[g][t + 4 * i] = own.b[i];
        }
    }
    for (int lane = 0; lane < 32; lane++)
        for (int i = 0; i < 4; i++)
            warp[lane].c[i] = truncating_dot(a[lane / 4 + i / 2 * 8], b[lane % 4 * 2 + i % 2], warp[lane].c[i]);
}

void multiply_8_by_8(Thread* warp) {
    for (int lane = 0; lane < 32; lane++)
        for (int i = 0; i < 2; i++)
            for (int k = 0; k < 4; k++) {
                const int row = lane / 4, column = lane % 4 * 2 + i;
                warp[lane].c[i] = fma(warp[4 * row + k].a[0], warp[4 * column + k].b[0], warp[lane].c[i]);
            }
}

double from_f16(unsigned word, int i) {
    const unsigned bits = word >> 16 * i, rest = bits & 0x7fff;
    const float size = rest < 0x7c00 ? __uint_as_float(rest << 13) * 0x1p112f : rest > 0x7c00 ? NAN : INFINITY;
    return bits & 0x8000 ? -size : size;
}
double from_bf16(unsigned word, int i) { return __uint_as_float(word >> 16 * i << 16); }
double from_tf32(unsigned word, int) { return __uint_as_float(word >> 13 << 13); }
unsigned to_f16(double x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }

void mma(double decode(unsigned, int), int per_word, Four32 a, Two32 b, bool half) {
    for (int i = 0; i < 4 * per_word; i++) self().a[i] = decode(a.at[i / per_word], i % per_word);
    for (int i = 0; i < 2 * per_word; i++) self().b[i] = decode(b.at[i / per_word], i % per_word);
    mma_depth = 8 * per_word, half_sums = half;
    pause(COLLECTIVE, multiply_16_by_8);
}
}  // namespace

void __syncthreads() { pause(BARRIER); }
void cvt_rn_f16_f32(unsigned short* to, float x) { *to = to_f16(x); }
void cvt_f32_f16(float* to, unsigned short x) { *to = from_f16(x, 0); }

void cp_async_cg_shared_global(unsigned to, const char* from, int bytes) {
    bool inside = false;
    for (int i = 0; i < 9; i++) inside |= arguments[i] <= (Word)from && (Word)from + 16 <= arguments[i] + extents[i];
    if (!inside || (Word)from % 16 || bytes != 16) fault = "a copy's source is misaligned or out of range";
    if (self().copy_count == 256) fault = "copies are never waited for";
    if (!in_shared(to)) return;
    memset(memory + to, 0xff, 16);
    self().copies[self().copy_count++] = {to, from, self().groups};
}

void cp_async_commit_group() { self().groups++; }

void cp_async_wait_group(int pending) {
    int kept = 0;
    for (Copy* copy = self().copies; copy < self().copies + self().copy_count; copy++) {
        if (copy->group < self().groups - pending) memcpy(memory + copy->to, copy->from, 16);
        else self().copies[kept++] = *copy;
    }
    self().copy_count = kept;
}

void ldmatrix_sync_aligned_m8n8_x4_shared_b16(Vector<unsigned*, 4> to, unsigned address) {
    self().address = address;
    pause(COLLECTIVE, read_matrices);
    for (int i = 0; i < 4; i++) *to.at[i] = self().words[i];
}

#define SINGLE_MMA(shape, format, per_word)                                          \
    void mma_sync_aligned_##shape##_row_col_f32_##format##_##format##_f32(           \
        Vector<float*, 4> d, Four32 a, Two32 b, Vector<float, 4> c) {                \
        for (int i = 0; i < 4; i++) self().c[i] = c.at[i];                           \
        mma(from_##format, per_word, a, b, false);                                   \
        for (int i = 0; i < 4; i++) *d.at[i] = self().c[i];                          \
    }
SINGLE_MMA(m16n8k16, f16, 2)
SINGLE_MMA(m16n8k16, bf16, 2)
SINGLE_MMA(m16n8k8, tf32, 1)

void mma_sync_aligned_m16n8k16_row_col_f16_f16_f16_f16(Vector<unsigned*, 2> d, Four32 a, Two32 b, Two32 c) {
    for (int i = 0; i < 4; i++) self().c[i] = from_f16(c.at[i / 2], i % 2);
    mma(from_f16, 2, a, b, true);
    for (int i = 0; i < 2; i++) *d.at[i] = to_f16(self().c[2 * i]) | to_f16(self().c[2 * i + 1]) << 16;
}

void mma_sync_aligned_m8n8k4_row_col_f64_f64_f64_f64(
    Vector<double*, 2> d, Vector<double, 1> a, Vector<double, 1> b, Vector<double, 2> c) {
    self().a[0] = a.at[0], self().b[0] = b.at[0], self().c[0] = c.at[0], self().c[1] = c.at[1];
    pause(COLLECTIVE, multiply_8_by_8);
    *d.at[0] = self().c[0], *d.at[1] = self().c[1];
}

// Takes nine arguments, and the size in bytes of those that are arrays. Returns what went wrong, if anything.
extern "C" const char* launch(Kernel* entry, int blocks, int count, int shared, const Word* words, const Word* sizes) {
    kernel = entry, shared_bytes = shared, arguments = words, extents = sizes, fault = nullptr;
    for (blockIdx.x = 0; blockIdx.x < (unsigned)blocks; blockIdx.x++) {
        memset(memory, 0xff, shared);
        for (int i = 0; i < count; i++) threads[i].state = READY, threads[i].copy_count = threads[i].groups = 0;
        // After a fault the threads still run to their end, so that the fibres can be used again.
        for (int done = 0; done < count;) {
            for (int first = 0; first < count; first += 32) run_warp(first);
            done = 0;
            for (int i = 0; i < count; i++) {
                if (fault && threads[i].state != DONE) resume(i);
                if (threads[i].state == BARRIER) threads[i].state = READY;
                done += threads[i].state == DONE;
            }
            if (done % count && !fault) fault = "some threads leave before a barrier";
        }
    }
    return fault;
}
