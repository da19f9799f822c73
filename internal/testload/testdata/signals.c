// With the argument MODE, the workload treats signals in a way that a Go program or
// a shell cannot. It prints "ready", and exits with 7 once it has taken SIGTERM.
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

static sigset_t term, usr1;

void *idle(void *unused) {
	for (;;)
		pause();
}

static void ready(void) { write(1, "ready\n", 6); }

static void block_all(void) {
	sigset_t all;
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
}

static void take_within(long nanoseconds) {
	if (sigtimedwait(&term, NULL, &(struct timespec){.tv_nsec = nanoseconds}) == SIGTERM)
		exit(7);
}

static int has_input(int milliseconds) { return poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, milliseconds) > 0; }

// The caller is held up in state D until there is input.
static void stall(void) {
	if (vfork() == 0) {
		ready();
		has_input(-1);
		_exit(0);
	}
}

static void fsync_and_poll(void) {
	static char page[1 << 16];
	int file = open("/data/file", O_WRONLY | O_CREAT, 0600);
	block_all();
	for (ready();; take_within(0))
		if (pwrite(file, page, sizeof page, 0) < 0 || fsync(file) < 0)
			exit(1);
}

static void stall_and_poll(void) {
	block_all();
	stall();
	take_within(0);
}

// Most of the time /proc shows the signal as neither blocked nor caught.
static void nap_and_wait(void) {
	block_all();
	for (ready();; take_within(20000))
		usleep(1);
}

static void ignore_and_wait(void) {
	signal(SIGTERM, SIG_IGN);
	nap_and_wait();
}

static void toggle(void) {
	for (ready(); !has_input(0);) {
		for (int i = 0; i < 1000; i++) {
			signal(SIGTERM, SIG_IGN);
			signal(SIGTERM, SIG_DFL);
		}
	}
}

static void spin(void) {
	for (ready(); !has_input(0);) {
	}
}

static void *await_input(void *unused) {
	has_input(-1);
	exit(0);
}

static void *await_term(void *unused) {
	for (;;)
		take_within(999999999);
}

static void thread_waits(void) {
	pthread_t thread;
	block_all();
	pthread_create(&thread, NULL, await_term, NULL);
	ready();
	pause();
}

static void main_blocks(void) {
	pthread_t thread;
	pthread_create(&thread, NULL, await_input, NULL);
	block_all();
	ready();
	pause();
}

static void main_exits(void) {
	pthread_t thread;
	pthread_create(&thread, NULL, await_input, NULL);
	ready();
	pthread_exit(NULL);
}

static void print_value(void) {
	siginfo_t info;
	block_all();
	for (ready(); sigwaitinfo(&term, &info) != SIGTERM;) {
	}
	printf("%s %p\n", info.si_code == SI_QUEUE ? "queued" : "plain", info.si_value.sival_ptr);
	exit(7);
}

static void queue_value(void) { exit(sigqueue(1, SIGTERM, (union sigval){.sival_ptr = (void *)0x8f0900ff0f130140}) != 0); }

// These block SIGUSR1 in both of their threads, and give it no handler.
static void block_usr1(void) {
	pthread_t thread;
	sigprocmask(SIG_BLOCK, &usr1, NULL);
	pthread_create(&thread, NULL, idle, NULL);
	ready();
}

static void print_usr1(void) {
	while (sigwaitinfo(&usr1, NULL) < 0) {
	}
	printf("%d\n", SIGUSR1);
}

static void wait_at_once(void) { block_usr1(), print_usr1(); }
static void wait_after_input(void) { block_usr1(), has_input(-1), print_usr1(); }
static void unblock_after_input(void) { block_usr1(), has_input(-1), sigprocmask(SIG_UNBLOCK, &usr1, NULL); }

// The exec has to close /slow.
static void wait_after_exec(void) {
	sigprocmask(SIG_BLOCK, &usr1, NULL);
	if (open("/slow", O_RDONLY | O_CLOEXEC) >= 0)
		execl("/proc/self/exe", "loadgen", "sigwait", NULL);
	exit(1);
}

static void read_signalfd(void) {
	struct signalfd_siginfo info;
	int fd = signalfd(-1, &usr1, 0);
	block_usr1();
	if (read(fd, &info, sizeof info) > 0)
		printf("%u\n", info.ssi_signo);
}

// These have the kernel raise a signal, and exit with 7 if they live on.

static void raise_alarm(void) {
	ualarm(1000, 0);
	usleep(100000);
	exit(7);
}

static void raise_io(void) {
	int ends[2];
	pipe(ends);
	fcntl(ends[0], F_SETOWN, getpid());
	fcntl(ends[0], F_SETFL, O_ASYNC);
	write(ends[1], "", 1);
	exit(7);
}

static void raise_file_size(void) {
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0});
	exit(write(open("/tmp/file", O_WRONLY | O_CREAT, 0600), "", 1) < 0 ? 7 : 1);
}

// The kernel raises the soft limit by a second each time that it sends SIGXCPU.
static void raise_cpu_time(void) {
	struct rlimit limit = {1, RLIM_INFINITY};
	for (setrlimit(RLIMIT_CPU, &limit); limit.rlim_cur == 1;)
		getrlimit(RLIMIT_CPU, &limit);
	exit(7);
}

int treat_signals(const char *mode) {
	static const struct {
		const char *name;
		void (*run)(void);
	} modes[] = {
		{"fsync", fsync_and_poll}, {"vfork", stall_and_poll}, {"nap", nap_and_wait}, {"ignore", ignore_and_wait},
		{"thread", thread_waits}, {"toggle", toggle}, {"spin", spin}, {"main-blocks", main_blocks},
		{"main-exits", main_exits}, {"value", print_value}, {"queue", queue_value}, {"SIGALRM", raise_alarm},
		{"SIGIO", raise_io}, {"SIGXFSZ", raise_file_size}, {"SIGXCPU", raise_cpu_time}, {"sigwait", wait_at_once},
		{"sigwait-late", wait_after_input}, {"sigwait-after-exec", wait_after_exec}, {"unblock", unblock_after_input},
		{"signalfd", read_signalfd},
	};
	sigaddset(&term, SIGTERM);
	sigaddset(&usr1, SIGUSR1);
	for (size_t i = 0; i < sizeof modes / sizeof *modes; i++) {
		if (strcmp(mode, modes[i].name) == 0) {
			modes[i].run();
			return 0;
		}
	}
	fputs("loadgen: unknown mode\n", stderr);
	return 2;
}
