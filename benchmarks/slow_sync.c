/* Preloaded into a child process, this makes every sync take a millisecond longer. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int delayed(long call, int descriptor) {
    struct timespec left = {.tv_nsec = 1000000};
    while (nanosleep(&left, &left) != 0) {
    }
    return (int)syscall(call, descriptor);
}

int fsync(int descriptor) { return delayed(SYS_fsync, descriptor); }

int fdatasync(int descriptor) { return delayed(SYS_fdatasync, descriptor); }
