// The C workloads of the collector's suite. Usage: neglect MODE [NUMBER...]
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void check(int ok, const char *what) {
	if (!ok) {
		printf("failed: %s: %s\n", what, strerror(errno));
		exit(1);
	}
}

static int try_fork(void) {
	pid_t pid = fork();
	if (pid == 0)
		_exit(0);
	return pid > 0;
}

static void forget(void) { check(try_fork(), "fork"); }

// orphan leaves a grandchild to PID 1.
static void orphan(void) {
	int status;
	pid_t pid = fork();
	check(pid >= 0, "fork");
	if (pid == 0) {
		forget();
		_exit(0);
	}
	check(waitpid(pid, &status, 0) == pid && status == 0, "waitpid");
}

// leak BURST INTERVAL MORE
static void leak(void (*one)(void), char **args) {
	for (int i = atoi(args[0]); i > 0; i--)
		one();
	puts("burst");
	for (int i = atoi(args[2]); i > 0; i--) {
		check(poll(NULL, 0, atoi(args[1])) == 0, "poll");
		one();
	}
	puts("done");
	for (;;)
		pause();
}

// flood fills the pids limit in one go, and then keeps trying.
static void flood(void) {
	for (int i = 0; try_fork(); i++)
		check(i < 1000, "no limit");
	puts("refused");
	while (!try_fork())
		poll(NULL, 0, 500);
	puts("recovered");
	for (;;)
		pause();
}

// crowd tries for ten seconds to start processes that stay alive.
static void crowd(void) {
	int started = 0;
	for (int i = 0; i < 400; i++) {
		pid_t pid = fork();
		if (pid == 0)
			_exit(pause());
		started += pid > 0;
		poll(NULL, 0, 25);
	}
	printf("started %d\n", started);
}

// hoard leaks while it holds 56 MiB.
static void hoard(char **args) {
	static volatile char memory[56 << 20];
	for (size_t i = 0; i < sizeof memory; i += 4096)
		memory[i] = 1;
	leak(forget, args);
}

// freed is a batch whose allocator has left the limit full of pages that it has given up.
static void freed(void) {
	enum { piece = 4 << 20 };
	for (int i = 0; i < 25; i++) {
		char *memory = mmap(NULL, piece, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		check(madvise(memset(memory, 1, piece), piece, MADV_FREE) == 0, "madvise");
		madvise(memory, piece, MADV_DONTFORK); // a child would pin them
	}
	int waited = 0;
	for (int i = 0; i < 150; i++) {
		forget();
		poll(NULL, 0, 70);
	}
	while (wait(NULL) > 0)
		waited++;
	printf("waited for %d\n", waited);
}

// toil leaks a child every 50 ms, and never rests.
static void toil(void) {
	for (int i = 0; i < 250; i++) {
		forget();
		struct timespec start, now;
		clock_gettime(CLOCK_MONOTONIC, &start);
		do
			clock_gettime(CLOCK_MONOTONIC, &now);
		while ((now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000 < 50);
	}
	puts("done");
	for (;;)
		pause();
}

// pool WORKERS INTERVAL ROUNDS has each worker leak one child every INTERVAL ms.
// It passes the time in timeouts that a helper would rather sit out.
static void pool(char **args) {
	int workers = atoi(args[0]), interval = atoi(args[1]), finished[2];
	check(pipe(finished) == 0, "pipe");
	for (int i = 0; i < workers; i++) {
		pid_t pid = fork();
		check(pid >= 0, "fork");
		if (pid > 0)
			continue;
		poll(NULL, 0, i * interval / workers);
		for (int round = atoi(args[2]), fd = epoll_create1(0); round > 0; round--) {
			forget();
			for (int left = interval; left > 0; left -= 2000)
				check(epoll_wait(fd, &(struct epoll_event){0}, 1, left < 2000 ? left : 2000) == 0, "epoll_wait");
		}
		close(finished[1]);
		for (;;)
			pause();
	}
	close(finished[1]);
	check(read(finished[0], &workers, 1) == 0, "read");
	puts("done");
	for (;;)
		pause();
}

// peaks holds 70 zombies, and now and then runs 40 jobs for a moment.
static void peaks(void) {
	enum { jobs = 40 };
	for (int i = 0; i < 70; i++)
		forget();
	for (;;) {
		pid_t pids[jobs];
		int refused = 0;
		poll(NULL, 0, 3300);
		for (int i = 0; i < jobs; i++)
			if ((pids[i] = fork()) == 0)
				_exit(poll(NULL, 0, 50));
		for (int i = 0; i < jobs; i++)
			if (pids[i] < 0)
				refused++;
			else
				check(waitpid(pids[i], NULL, 0) == pids[i], "waitpid");
		puts(refused ? "refused" : "recovered");
	}
}

// The three ways to pass the time. None of them forgives an EINTR.
static void in_epoll(void) {
	struct epoll_event event = {.events = EPOLLIN};
	int fd = epoll_create1(0);
	check(epoll_ctl(fd, EPOLL_CTL_ADD, 0, &event) == 0, "epoll_ctl");
	check(epoll_wait(fd, &event, 1, -1) == 1, "epoll_wait");
	close(fd);
}

static int readable(void) { return poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 0) > 0; }

static void in_futex(void) {
	enum { futex_wait_private = 128 };
	int word = 0;
	while (!readable()) {
		struct timespec timeout = {.tv_nsec = 500 * 1000 * 1000};
		check(syscall(SYS_futex, &word, futex_wait_private, 0, &timeout) < 0 && errno == ETIMEDOUT, "futex");
	}
}

static void busy(void) {
	static volatile int terms = 1000000;
	while (!readable()) {
		double sum = 0;
		for (int i = 0; i < terms; i++)
			sum += i;
		check(sum == 499999500000.0, "sum");
	}
}

// answer echoes its input.
static void answer(void (*await_input)(void)) {
	char line[64];
	puts("ready");
	for (;;) {
		await_input();
		ssize_t n = read(0, line, sizeof line);
		check(n > 0 && write(1, line, n) == n, "echo");
	}
}

static void *outlive_main(void *unused) {
	puts("holding");
	while (getchar() != EOF)
		;
	exit(7);
}

// headless has a child whose main thread exits long before the child does.
static void headless(void) {
	int status, alive[2];
	check(pipe(alive) == 0, "pipe");
	pid_t pid = fork();
	check(pid >= 0, "fork");
	if (pid == 0) {
		pthread_t thread;
		check(pthread_create(&thread, NULL, outlive_main, NULL) == 0, "pthread_create");
		syscall(SYS_exit, 0);
	}
	close(alive[1]);
	check(read(alive[0], &status, 1) == 0, "read");
	int intact = waitpid(pid, &status, 0) == pid && WEXITSTATUS(status) == 7;
	printf("lost 0 successes and %d failures\n", !intact);
}

int main(int argc, char **argv) {
	setvbuf(stdout, NULL, _IOLBF, 0);
	const char *mode = argc > 1 ? argv[1] : "";
	if (!strcmp(mode, "forget") && argc == 5)
		leak(forget, argv + 2);
	else if (!strcmp(mode, "orphan") && argc == 5)
		leak(orphan, argv + 2);
	else if (!strcmp(mode, "pool") && argc == 5)
		pool(argv + 2);
	else if (!strcmp(mode, "hoard") && argc == 5)
		hoard(argv + 2);
	else if (!strcmp(mode, "freed"))
		freed();
	else if (!strcmp(mode, "toil"))
		toil();
	else if (!strcmp(mode, "crowd"))
		crowd();
	else if (!strcmp(mode, "peaks"))
		peaks();
	else if (!strcmp(mode, "flood"))
		flood();
	else if (!strcmp(mode, "epoll"))
		answer(in_epoll);
	else if (!strcmp(mode, "futex"))
		answer(in_futex);
	else if (!strcmp(mode, "busy"))
		answer(busy);
	else if (!strcmp(mode, "headless"))
		headless();
	else
		check(0, "usage");
	return 0;
}
