// Samples a process's CPU time, and counts the samples that fall on parallel work. Linux only.
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

int PyGILState_Check(void);

static _Thread_local __attribute__((tls_model("initial-exec"))) volatile int is_in_parallel_task;
static atomic_long counts[3];  // under the GIL; without it but serial; parallel

static void count(int signal) {
  (void)signal;
  ++counts[PyGILState_Check() ? 0 : 1 + is_in_parallel_task];
}

void set_in_parallel_task(int flag) { is_in_parallel_task = flag; }

long samples(int kind) { return counts[kind]; }

// The kernel signals whichever thread is on a core when the process has used another millisecond.
void start(void) {
  const struct sigaction action = {.sa_handler = count, .sa_flags = SA_RESTART};
  sigaction(SIGPROF, &action, 0);
  const struct itimerval every = {{0, 1000}, {0, 1000}};
  setitimer(ITIMER_PROF, &every, 0);
}

void stop(void) { setitimer(ITIMER_PROF, &(struct itimerval){0}, 0); }
