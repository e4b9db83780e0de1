/* Runs jobs, in the caller's thread or in a pool of threads that never need Python. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "decoder.h"

/* Samples that a thread takes at once: few, so that all finish a batch together. */
#define CHUNK 4
/* While threads wait for files, more are started, up to this many. */
#define MOST_THREADS(cores) (32 + 2 * (cores))
/* On a core that they share, the caller gets three quarters. More would starve these threads beside other programs. */
#define NICER 5

static pthread_key_t scratch_key;

static void free_scratch(void *scratch) {
    close_libjpeg(scratch);
    for (size_t n = 0; n < offsetof(Scratch, message) / sizeof(Buffer); n++) free(((Buffer *)scratch)[n].bytes);
    free(scratch);
}

__attribute__((constructor)) static void make_key(void) { pthread_key_create(&scratch_key, free_scratch); }

Scratch *own_scratch(void) {
    Scratch *scratch = pthread_getspecific(scratch_key);
    if (!scratch) pthread_setspecific(scratch_key, scratch = calloc(1, sizeof(Scratch)));
    return scratch;
}

/* The thread inherits a mask, so that signals such as Ctrl-C go to Python's. */
bool start_thread(pthread_t *thread, void *(*work)(void *), void *argument) {
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    bool started = !pthread_create(thread, NULL, work, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

typedef struct {
    Problem problem;
    int failed;
    Times times;
} Outcome;

static Outcome run(const Job *job, int first, int stop) {
    Scratch *scratch = own_scratch();
    Outcome outcome = {scratch ? NULL : NO_MEMORY, first, {0, 0}};
    for (int number = first; number < stop && !outcome.problem; number++)
        outcome.problem = render(scratch, job, outcome.failed = number, &outcome.times);
    return outcome;
}

/* Keeps the first sample that failed, whichever thread met it. */
static void record(Job *job, Outcome outcome) {
    job->decode_s += outcome.times.decode_s;
    if (outcome.problem && (!job->message[0] || outcome.failed < job->failed)) {
        snprintf(job->message, MESSAGE_BYTES, "%s", outcome.problem);
        job->failed = outcome.failed;
    }
}

EXPORT void run_job(Job *job) { record(job, run(job, 0, job->count)); }

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t work, done;
    Job *first, *last; /* Those with samples that no thread has taken. */
    bool closing;
    int cores;             /* How many threads should be computing. */
    int count, busy;       /* Those that were started, and those that have taken samples. */
    double wait_s, work_s; /* Of the latest chunks. */
    pthread_t threads[];
} Pool;

/* As many as keep the cores busy, by Little's law, and half as many again because their waits do not take turns. */
static int threads_needed(const Pool *pool) {
    double waiting =
        pool->wait_s > 0.2 * pool->work_s ? 1.5 * pool->cores * pool->wait_s / (pool->work_s + 1e-9) + 1 : 0;
    return MIN(pool->cores + waiting, MOST_THREADS(pool->cores));
}

/* The training loop keeps the accelerator busy, and these threads only work ahead. So they must neither take its core
 * when they wake, nor half of it afterwards. Only on Linux is a priority a thread's own. */
static void give_way(void) {
#ifdef __linux__
    if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, getpid()) + NICER);
#endif
}

static void *serve(void *argument) {
    Pool *pool = argument;
    give_way();
    pthread_mutex_lock(&pool->lock);
    while (!pool->closing) {
        Job *job = pool->first;
        if (!job || pool->busy >= threads_needed(pool)) {
            pthread_cond_wait(&pool->work, &pool->lock);
            continue;
        }
        int first = job->taken, stop = job->taken = MIN(first + CHUNK, job->count);
        if (stop == job->count) pool->first = job->next;
        if (++pool->busy < threads_needed(pool) && pool->first) {
            if (pool->busy < pool->count)
                pthread_cond_signal(&pool->work);
            else
                pool->count += start_thread(&pool->threads[pool->count], serve, pool);
        }
        pthread_mutex_unlock(&pool->lock);
        double started = seconds_on(CLOCK_MONOTONIC);
        Outcome outcome = run(job, first, stop);
        double work_s = seconds_on(CLOCK_MONOTONIC) - started - outcome.times.wait_s;
        pthread_mutex_lock(&pool->lock);
        pool->busy--;
        pool->wait_s += (outcome.times.wait_s - pool->wait_s) / 32;
        pool->work_s += (work_s - pool->work_s) / 32;
        record(job, outcome);
        job->finished += stop - first;
        if (job->finished == job->count) pthread_cond_broadcast(&pool->done);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* Drops the work that waits. Once it returns, no job is touched again. */
EXPORT void close_pool(Pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->work);
    pthread_mutex_unlock(&pool->lock);
    for (int n = 0; n < pool->count; n++) pthread_join(pool->threads[n], NULL);
}

/* Apart from closing, because a daemon thread may still wait for a job when Python closes the pool at its exit. */
EXPORT void free_pool(Pool *pool) { free(pool); }

EXPORT Pool *open_pool(int threads) {
    Pool *pool = calloc(1, sizeof(Pool) + MOST_THREADS(threads) * sizeof(pthread_t));
    if (!pool) return NULL;
    pool->cores = threads;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->work, NULL);
    pthread_cond_init(&pool->done, NULL);
    while (pool->count < threads && start_thread(&pool->threads[pool->count], serve, pool)) pool->count++;
    if (pool->count == threads) return pool;
    close_pool(pool);
    free_pool(pool);
    return NULL;
}

EXPORT void submit_job(Pool *pool, Job *job) {
    if (!job->count) return;
    pthread_mutex_lock(&pool->lock);
    *(pool->first ? &pool->last->next : &pool->first) = job;
    pool->last = job;
    pthread_cond_broadcast(&pool->work);
    pthread_mutex_unlock(&pool->lock);
}

/* Whether the job is finished, after waiting for that for up to `seconds`. */
EXPORT bool await_job(Pool *pool, const Job *job, int seconds) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += seconds;
    pthread_mutex_lock(&pool->lock);
    while (seconds && job->finished < job->count && !pthread_cond_timedwait(&pool->done, &pool->lock, &deadline))
        continue;
    bool finished = job->finished == job->count;
    pthread_mutex_unlock(&pool->lock);
    return finished;
}
