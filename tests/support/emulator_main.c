/* The Arm side of emulator.py: prints where the routines are, then runs each job whose address it reads. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

typedef void routine(int64_t *table, int64_t index);
extern routine ROUTINES;
static routine *const routines[] = {ROUTINES};
enum { COUNT = sizeof routines / sizeof *routines }; /* the driver is last */
static int64_t *job;

static void *work(void *number) {
    routines[COUNT - 1](job, (int64_t)number);
    return NULL;
}

int main(int argc, char **argv) {
    void *wanted = (void *)ADDRESS;
    if (argc != 2 || mmap(wanted, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0) != wanted)
        return 1;
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t index = 0; index < COUNT; index++)
        printf("%ld ", (long)routines[index]);
    puts("");

    long address, helpers;
    pthread_t threads[16];
    while (scanf("%ld %ld", &address, &helpers) == 2) {
        job = (int64_t *)address;
        job[YIELD] = (int64_t)sched_yield;
        for (long helper = 0; helper < helpers; helper++)
            pthread_create(&threads[helper], NULL, work, (void *)(helper + 1));
        work(0);
        for (long helper = 0; helper < helpers; helper++)
            pthread_join(threads[helper], NULL);
        puts("done");
    }
    return 0;
}
