// A pool of threads that run the pieces of a loop. They start when they are first needed, spin for a moment after
// each job, since a time loop has a new one every few microseconds, and then sleep.
//
// A caller runs pieces itself, and waits only for the workers that have joined its job. So it ends even if none does.
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LAB_MOST_THREADS = 256,
    // A thread looks this often before it sleeps, which takes about as long as being woken does.
    LAB_SPINS = 1 << 16,
    // With several pieces for each thread, a slow thread takes fewer, and the rest do not wait long for it.
    LAB_PIECES_PER_THREAD = 4,
    // A piece of at least LAB_LONG_PIECE passes gets a multiple of LAB_GROUP, to fill whole vectors and cache lines.
    LAB_GROUP = 64,
    LAB_LONG_PIECE = 8 * LAB_GROUP,
    // A kernel keeps small arrays on the stack, and some systems give a new thread only 128 KiB of it.
    LAB_STACK_BYTES = 8 << 20,
};

// A piece runs the passes from `first` to `stop`, and returns 0 or a status.
typedef int64_t lab_piece(char *context, int64_t first, int64_t stop);

struct lab_job {
    lab_piece *piece;
    char *context;
    int64_t passes;
    int64_t passes_per_piece;
    int64_t next_pass;
    // The pool's lock guards the rest. The status is that of the earliest piece that failed.
    int64_t failed_pass;
    int64_t status;
    int vacancies;
    int workers_present;
};

static pthread_mutex_t lab_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t lab_job_posted = PTHREAD_COND_INITIALIZER;
static pthread_cond_t lab_worker_left = PTHREAD_COND_INITIALIZER;
static struct lab_job *lab_open_job;
static uint64_t lab_jobs_posted;
static int lab_workers;
// This is 0 until it is set or first needed.
static int lab_chosen_threads;

static int lab_default_threads(void) {
    const char *asked = getenv("OMP_NUM_THREADS");
    if (asked && atoi(asked) > 0) return atoi(asked);
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
    return cores > 0 ? (int)cores : 1;
}

static void lab_set_thread_count(int threads) {
    if (threads < 1) threads = lab_default_threads();
    if (threads > LAB_MOST_THREADS) threads = LAB_MOST_THREADS;
    __atomic_store_n(&lab_chosen_threads, threads, __ATOMIC_RELAXED);
}

static int lab_thread_count(void) {
    if (!__atomic_load_n(&lab_chosen_threads, __ATOMIC_RELAXED)) lab_set_thread_count(0);
    return __atomic_load_n(&lab_chosen_threads, __ATOMIC_RELAXED);
}

// Pieces are taken in order, so all that come before one that fails have been taken.
static void lab_run_pieces(struct lab_job *job) {
    for (;;) {
        int64_t first = __atomic_fetch_add(&job->next_pass, job->passes_per_piece, __ATOMIC_RELAXED);
        if (first >= job->passes) return;
        int64_t stop = first + job->passes_per_piece;
        int64_t status = job->piece(job->context, first, stop < job->passes ? stop : job->passes);
        if (status == 0) continue;
        __atomic_store_n(&job->next_pass, job->passes, __ATOMIC_RELAXED);
        pthread_mutex_lock(&lab_lock);
        if (job->status == 0 || first < job->failed_pass) {
            job->failed_pass = first;
            job->status = status;
        }
        pthread_mutex_unlock(&lab_lock);
    }
}

static void *lab_work(void *unused) {
    uint64_t jobs_seen = 0;
    for (;;) {
        for (int spin = 0; spin < LAB_SPINS; spin++) {
            if (__atomic_load_n(&lab_jobs_posted, __ATOMIC_RELAXED) != jobs_seen) break;
        }
        pthread_mutex_lock(&lab_lock);
        while (lab_jobs_posted == jobs_seen) pthread_cond_wait(&lab_job_posted, &lab_lock);
        jobs_seen = lab_jobs_posted;
        struct lab_job *job = lab_open_job;
        if (job && job->vacancies > 0) {
            job->vacancies--;
            __atomic_fetch_add(&job->workers_present, 1, __ATOMIC_RELAXED);
            pthread_mutex_unlock(&lab_lock);
            lab_run_pieces(job);
            pthread_mutex_lock(&lab_lock);
            __atomic_fetch_sub(&job->workers_present, 1, __ATOMIC_RELAXED);
            pthread_cond_broadcast(&lab_worker_left);
        }
        pthread_mutex_unlock(&lab_lock);
    }
    return unused;
}

// A fork copies the pool's records, but not its threads.
static void lab_forget_workers(void) {
    pthread_mutex_init(&lab_lock, 0);
    pthread_cond_init(&lab_job_posted, 0);
    pthread_cond_init(&lab_worker_left, 0);
    lab_open_job = 0;
    lab_workers = 0;
}

static void lab_watch_forks(void) {
    pthread_atfork(0, 0, lab_forget_workers);
}

// The caller holds the lock. Where the system refuses a thread, fewer do the work.
static void lab_start_workers(int wanted) {
    pthread_attr_t attributes;
    if (lab_workers >= wanted || pthread_attr_init(&attributes) != 0) return;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, LAB_STACK_BYTES);
    // A worker inherits this mask, and so never takes a signal that one of the program's own threads waits for.
    sigset_t all_signals, callers_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &callers_mask);
    pthread_t thread;
    while (lab_workers < wanted && pthread_create(&thread, &attributes, lab_work, 0) == 0) lab_workers++;
    pthread_sigmask(SIG_SETMASK, &callers_mask, 0);
    pthread_attr_destroy(&attributes);
}

// This runs all the passes, and returns 0 or the status of the earliest piece that failed.
static int64_t lab_share(lab_piece *piece, char *context, int64_t passes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (passes < 1) return 0;
    int threads = lab_thread_count();
    if (threads > passes) threads = (int)passes;
    int64_t passes_per_piece = (passes - 1) / (threads * LAB_PIECES_PER_THREAD) + 1;
    if (passes_per_piece >= LAB_LONG_PIECE) passes_per_piece = (passes_per_piece / LAB_GROUP + 1) * LAB_GROUP;
    struct lab_job job = {piece, context, passes, passes_per_piece, 0, 0, 0, threads - 1, 0};

    pthread_once(&once, lab_watch_forks);
    pthread_mutex_lock(&lab_lock);
    if (lab_open_job) {
        // Another caller has the workers.
        pthread_mutex_unlock(&lab_lock);
        return piece(context, 0, passes);
    }
    lab_start_workers(threads - 1);
    lab_open_job = &job;
    __atomic_fetch_add(&lab_jobs_posted, 1, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&lab_lock);
    pthread_cond_broadcast(&lab_job_posted);

    lab_run_pieces(&job);
    for (int spin = 0; spin < LAB_SPINS; spin++) {
        if (__atomic_load_n(&job.workers_present, __ATOMIC_RELAXED) == 0) break;
    }
    pthread_mutex_lock(&lab_lock);
    lab_open_job = 0;
    while (job.workers_present > 0) pthread_cond_wait(&lab_worker_left, &lab_lock);
    pthread_mutex_unlock(&lab_lock);
    return job.status;
}

// The kernel's own code calls these two, and has every address as a `char *`.
__attribute__((unused)) static int64_t lab_host_share(char *piece, char *context, int64_t passes, int64_t unused) {
    (void)unused;
    return lab_share((lab_piece *)(void *)piece, context, passes);
}

__attribute__((unused)) static int64_t lab_host_threads(char *unused) {
    (void)unused;
    return lab_thread_count();
}
