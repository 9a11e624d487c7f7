/* Share a call between threads.

   Not OpenMP, whose barriers wait for threads that a busy machine is not running, and
   whose GNU runtime hangs after a fork. Here the caller does each part that no worker
   has begun, and a worker that finds no work for a few milliseconds ends. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

#include "call.h"

#ifdef __x86_64__
#include <xmmintrin.h>

/* Arithmetic on denormals can be a hundred times slower. */
unsigned flush_denormals(void)
{
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040);
    return mode;
}
void restore_denormals(unsigned mode) { _mm_setcsr(mode); }
static void rest(void) { _mm_pause(); }
#else
unsigned flush_denormals(void) { return 0; }
void restore_denormals(unsigned mode) {}
static void rest(void) {}
#endif

enum { MAX_THREADS = 64, SPINS = 256 };
static const double LEAST_PART_NANOSECONDS = 1e4, IDLE_SECONDS = 3e-3;

/* Bit i of a mask stands for part i, and for the worker that looks out for it. */
static _Atomic uint64_t open_parts, workers;
static atomic_int n_unfinished;
static atomic_flag is_taken = ATOMIC_FLAG_INIT;
static const Call *job;
static Share job_share;

static int try_part(int part)
{
    uint64_t bit = UINT64_C(1) << part;
    if (!(open_parts & bit) || !(atomic_fetch_and(&open_parts, ~bit) & bit))
        return 0;
    job->kernel(job, (Share){job_share.pass, part, job_share.n_parts});
    n_unfinished--;
    return 1;
}

double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static void *work(void *argument)
{
    int part = (int)(intptr_t)argument;
    flush_denormals();
    for (double last = seconds(); seconds() - last < IDLE_SECONDS; sched_yield())
        for (int spin = 0; spin < SPINS; spin++, rest())
            if (try_part(part))
                last = seconds(), spin = 0;
    workers &= ~(UINT64_C(1) << part);
    return NULL;
}

static void hire(int part)
{
    uint64_t bit = UINT64_C(1) << part;
    pthread_t thread;
    if (workers & bit)
        return;
    workers |= bit;
    if (pthread_create(&thread, NULL, work, (void *)(intptr_t)part))
        workers &= ~bit;
    else
        pthread_detach(thread);
}

void run_call(const Call *call, count pass, int n_threads)
{
    count worth = call->divides ? call->nanoseconds / LEAST_PART_NANOSECONDS : 1;
    int n_parts = least(least(n_threads, MAX_THREADS), worth);
    if (n_parts < 2 || atomic_flag_test_and_set(&is_taken)) {
        call->kernel(call, (Share){pass, 0, 1});
        return;
    }
    job = call, job_share = (Share){pass, 0, n_parts};
    n_unfinished = n_parts;
    open_parts = UINT64_MAX >> (MAX_THREADS - n_parts);
    for (int part = 1; part < n_parts; part++)
        hire(part);
    for (int part = 0; part < n_parts; part++)
        try_part(part);
    for (unsigned spin = 1; n_unfinished; spin++)
        spin % SPINS ? rest() : (void)sched_yield();
    atomic_flag_clear(&is_taken);
}

static void forget_workers(void)
{
    open_parts = workers = 0;
    atomic_flag_clear(&is_taken);
}

void prepare_threads(void) { pthread_atfork(NULL, NULL, forget_workers); }
