// witness CHILDREN MODE N leaves dead children uncollected, and watches for what a
// collector might do to an ordinary program. On SIGUSR1 it prints a figure and exits.
//
//	nap      sleeps N µs before each getrandom of 1 MB, and counts short results
//	epoll    waits N ms at a time, and keeps the worst lateness in µs
//	select   likewise
//	signals  gets an ignored signal every N µs, and counts those that end a wait
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/select.h>
#include <time.h>
#include <unistd.h>

static volatile long figure;

static void report(int sig) { _exit(dprintf(1, "%ld\n", figure) < 0 ? sig : 0); }

static long microseconds(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000 + t.tv_nsec / 1000;
}

static void *count_interruptions(void *unused) {
	for (int fd = epoll_create1(0);; figure++)
		epoll_wait(fd, &(struct epoll_event){0}, 1, -1);
	return unused;
}

static void send_every(int sig, long interval) {
	timer_t timer;
	struct timespec t = {0, interval * 1000};
	timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = sig}, &timer);
	timer_settime(timer, 0, &(struct itimerspec){t, t}, NULL);
}

int main(int argc, char **argv) {
	static char buffer[1 << 20];
	long n = argc == 4 ? atol(argv[3]) : 0;
	const char *mode = argv[2];
	for (int i = atoi(argv[1]); i > 0; i--)
		if (fork() == 0)
			_exit(0);
	signal(SIGUSR1, report);
	if (!strcmp(mode, "signals")) {
		pthread_create(&(pthread_t){0}, NULL, count_interruptions, NULL);
		send_every(SIGWINCH, n);
	}
	dprintf(1, "ready\n");
	for (int fd = epoll_create1(0);;) {
		long start = microseconds();
		if (!strcmp(mode, "signals")) {
			pause();
			continue;
		} else if (!strcmp(mode, "nap")) {
			usleep(n);
			figure += getrandom(buffer, sizeof buffer, 0) != sizeof buffer;
			continue;
		} else if (!strcmp(mode, "epoll")) {
			epoll_wait(fd, &(struct epoll_event){0}, 1, n);
		} else {
			select(0, NULL, NULL, NULL, &(struct timeval){n / 1000, n % 1000 * 1000});
		}
		long late = microseconds() - start - 1000 * n;
		figure = late > figure ? late : figure;
	}
}
