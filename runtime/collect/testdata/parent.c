// parent CHILDREN WAIT [TRAIT...] leaves dead children uncollected and then
// waits, again and again, in the way that WAIT names. Each time that the wait
// ends it checks its registers, signal mask and pending signals, and prints:
//
//	woken    SIGUSR1's handler ran
//	timeout  the wait's time was up
//	eintr    the wait failed with EINTR, and no handler ran
//	BAD ...  anything else
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "probe.h"

static char **arguments;
static char buffer[1 << 20];
static volatile char selector; // with "dispatch", 1 turns system calls into SIGSYS

static void say(const char *line) { dprintf(1, "%s\n", line); }

static void bad(const char *what, long n) {
	dprintf(1, "BAD %s %ld\n", what, n);
	exit(1);
}

// trait returns N for an argument "name=N", 1 for "name", and otherwise 0.
static long trait(const char *name) {
	size_t n = strlen(name);
	for (char **a = arguments + 2; *a; a++)
		if (!strncmp(*a, name, n) && (!(*a)[n] || (*a)[n] == '='))
			return (*a)[n] ? strtol(*a + n + 1, 0, 0) : 1;
	return 0;
}

static void prepare(long number, long a, long b, long c, long d, long e, long f) {
	long args[] = {a, b, c, d, e, f};
	before.gpr[NUMBER] = number;
	for (int i = 0; i < 6; i++)
		before.gpr[ARG[i]] = args[i];
}

static void on_signal(int sig) { (void)sig, woken = 1, selector = 0; }

// linger stays in a signal handler until there is input.
static void linger(int sig) {
	char byte;
	if (write(1, "lingering\n", 10) != 10 || read(0, &byte, 1) != 1) _exit(sig);
}

// recycle collects the dead children, and leaves new ones with their pids.
static void recycle(int sig) {
	struct { uint64_t flags, unused[3], exit_signal, stack[3], pids, count; } args = {.exit_signal = SIGCHLD, .count = 1};
	pid_t pids[64];
	int n = 0;
	while (n < 64 && (pids[n] = waitpid(-1, 0, WNOHANG)) > 0) n++;
	for (int i = 0; i < n; i++) {
		args.pids = (uint64_t)&pids[i];
		long pid = syscall(435 /* clone3 */, &args, sizeof args);
		if (pid == 0) _exit(sig);
		if (pid != pids[i] || waitid(P_PID, pid, &(siginfo_t){0}, WEXITED | WNOWAIT)) bad("reuse of a pid", errno);
	}
	dprintf(1, "recycled %d\n", n);
}

static void *idle(void *unused) {
	for (;;)
		pause();
	return unused;
}

// doom ends the process, or has it start anew, from a thread of its own.
static void *doom(void *unused) {
	while (read(0, buffer, 1) < 0) {}
	usleep(trait("after"));
	if (trait("exec"))
		execl("/proc/self/exe", "parent", "0", "futex", NULL);
	exit(0);
	return unused;
}

// filter answers one system call, if its first argument is `first` or that is 0.
static void filter(uint32_t number, uint32_t action, uint32_t first) {
	enum { LOAD_WORD = 0x20, JUMP_EQUAL = 0x15, RETURN = 6, ALLOW = 0x7fff0000 };
	struct { uint16_t code; uint8_t yes, no; uint32_t k; } code[] = {
		{LOAD_WORD, 0, 0, 0}, {JUMP_EQUAL, 0, 3, number},
		{LOAD_WORD, 0, 0, 16}, {JUMP_EQUAL, 0, first != 0, first},
		{RETURN, 0, 0, action}, {RETURN, 0, 0, ALLOW},
	};
	struct { unsigned short length; void *code; } program = {6, code};
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &program))
		bad("seccomp", errno);
}

static void *wait_for_ever(void *unused) {
	static int word;
	static struct epoll_event event;
	static struct timespec hour = {3600, 0}, timeout;
	static sigset_t own, during, awaited, now;
	static struct { sigset_t *set; size_t size; } pselect_mask = {&during, 8};
	long ms = trait("ms");
	int epoll = epoll_create1(0), pipes[2], sockets[2];
	if (pipe(pipes) || socketpair(AF_UNIX, SOCK_STREAM, 0, sockets))
		bad("descriptors", errno);
	struct timeval socket_timeout = {ms / 1000, ms % 1000 * 1000};
	setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &socket_timeout, sizeof socket_timeout);

	// These calls unblock SIGUSR1 for the wait only.
	int masked = trait("sigsuspend") || trait("ppoll") || trait("pselect") || trait("epoll-masked");
	sigaddset(&during, SIGUSR2);
	sigaddset(&during, SIGRTMAX);
	sigaddset(&awaited, SIGHUP);
	own = during;
	sigaddset(&own, SIGHUP);
	if (masked)
		sigaddset(&own, SIGUSR1);
	if (trait("full-mask"))
		sigfillset(&during), sigdelset(&during, SIGUSR1);
	pthread_sigmask(SIG_SETMASK, &own, 0);
	raise(SIGUSR2);
	kill(getpid(), SIGRTMAX);

	for (int i = 0; i < 32; i++)
		before.gpr[i] = 0x9e3779b97f4a7c15u * (i + 1);
	for (int i = 0; i < 64; i++)
		before.vec[i] = 0xc2b2ae3d27d4eb4fu * (i + 1);
	before.flags = FLAGS, before.fpcontrol = FPCONTROL, wide = WIDE;
	if ((spin = trait("spin"))) before.gpr[RESULT] = -512; // looks like a request to restart a call
	if (trait("futex")) prepare(SYS_futex, (long)&word, 128, 0, 0, 0, 0);
	if (trait("sleep")) prepare(SYS_nanosleep, (long)(ms ? &timeout : &hour), 0, 0, 0, 0, 0);
	if (trait("read")) prepare(SYS_read, pipes[0], (long)buffer, 1, 0, 0, 0);
	if (trait("socket")) prepare(SYS_read, sockets[0], (long)buffer, 1, 0, 0, 0);
	if (trait("sigsuspend")) prepare(SYS_rt_sigsuspend, (long)&during, 8, 0, 0, 0, 0);
	if (trait("sigwait")) prepare(SYS_rt_sigtimedwait, (long)&awaited, 0, ms ? (long)&timeout : 0, 8, 0, 0);
	if (trait("ppoll")) prepare(SYS_ppoll, 0, 0, 0, (long)&during, 8, 0);
	if (trait("pselect")) prepare(SYS_pselect6, 0, 0, 0, 0, 0, (long)&pselect_mask);
	if (trait("epoll") || trait("epoll-masked"))
		prepare(SYS_epoll_pwait, epoll, (long)&event, 1, ms ? ms : -1, masked ? (long)&during : 0, 8);
	if (trait("write")) prepare(SYS_write, pipes[1], (long)buffer, sizeof buffer, 0, 0, 0);
	if (trait("bulk")) prepare(SYS_read, open("/dev/zero", O_RDONLY), (long)buffer, sizeof buffer, 0, 0, 0);
	if (trait("waitall") && write(sockets[1], "x", 1) == 1)
		prepare(SYS_recvfrom, sockets[0], (long)buffer, 2, MSG_WAITALL, 0, 0);
	timeout = (struct timespec){ms / 1000, ms % 1000 * 1000000};

#ifdef __x86_64__
	if (trait("high-gs") && getauxval(AT_HWCAP2) & 2) // the kernel allows the instruction
		__asm__ volatile("wrgsbase %0" : : "r"(-4096L));
#endif
	if (trait("dispatch") && prctl(59, 1, 0, 0, &selector))
		bad("syscall user dispatch", errno);
	if (trait("filter")) filter(trait("filter"), trait("action"), trait("first"));
	if (trait("second-filter")) filter(SYS_reboot, 0, 0);
	if (trait("strict")) {
		if (prctl(PR_SET_SECCOMP, 1)) bad("strict mode", errno);
		while (write(1, "ready\n", 6) == 6 && read(pipes[0], buffer, 1)) {}
	}

	for (say("ready");;) {
		selector = 1;
		probe();
		int handled = woken;
		woken = 0;
		long result = after.gpr[RESULT];
		for (int i = 0; i < GPRS; i++)
			if (after.gpr[i] != before.gpr[i] && !SCRATCH(i) && (spin || i != RESULT)) bad("register", i);
		for (int i = 0; i < 64; i++)
			if (after.vec[i] != before.vec[i] && VEC_CHECKED(i)) bad("vector word", i);
		if (after.flags != before.flags) bad("flags", after.flags);
		if (after.fpcontrol != before.fpcontrol) bad("floating-point control", after.fpcontrol);
		pthread_sigmask(SIG_SETMASK, 0, &now);
		if (memcmp(&now, &own, 8)) bad("mask", *(long *)&now);
		sigpending(&now);
		if (!sigismember(&now, SIGUSR2) || !sigismember(&now, SIGRTMAX)) bad("pending", *(long *)&now);

		if (handled && (spin || result == -EINTR)) say("woken");
		else if (result == -EINTR) say("eintr");
		else if (ms && (result == 0 || result == -EAGAIN)) say(handled ? "timeout\nwoken" : "timeout");
		else if (trait("bulk") && result == sizeof buffer) for (volatile int i = 0; i < 20000; i++) {}
		else bad("result", result);
	}
	return unused;
}

int main(int argc, char **argv) {
	(void)argc, arguments = argv;
	for (int n = atoi(argv[1]); n > 0; n--) {
		pid_t pid = fork();
		if (pid < 0) bad("fork", errno);
		if (pid == 0) _exit(7);
	}
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = trait("restart") ? SA_RESTART : 0}, 0);
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = linger, .sa_flags = SA_RESTART}, 0);
	sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = recycle, .sa_flags = SA_RESTART}, 0);
	if (trait("no-dump")) prctl(PR_SET_DUMPABLE, 0);

	sigset_t all;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, 0); // for the other threads
	pthread_t thread;
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 256 << 10);
	for (long n = trait("threads"); n > 0; n--)
		if (pthread_create(&thread, &small, idle, 0)) bad("threads", n);
	if (trait("exit") || trait("exec")) pthread_create(&thread, 0, doom, 0);
	if (trait("main-exits")) {
		pthread_create(&thread, 0, wait_for_ever, 0);
		pthread_exit(0);
	}
	wait_for_ever(0);
}
