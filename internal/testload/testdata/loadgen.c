// A workload that makes load on command. It reads one command a line from
// standard input, carries it out, and answers "done COMMAND: NANOSECONDS PID"
// with the pid of the youngest process that it has made.
//
//   ping       nothing
//   orphans N  leave N orphans, one after the other, and wait until PID 1 has them
//   burst N    hand PID 1 N dead orphans at once; only their reaping is timed
//   leak N     start N children and never wait for them
//   drip N US  start a child that tries for an orphan N times, US microseconds apart;
//              it says in which seconds forks were refused, and then "dripped"
//   switch N   make N context switches between two processes on one CPU
//   bomb       start a fork bomb, and answer once it has hit the pids limit
//   junk FD    keep writing random bytes to descriptor FD of PID 1
//   forge FD   keep writing well-formed reports with made-up totals to it
//   winch FD   keep writing SIGWINCH's number to it
//   steal FD   keep reading from it
//   close FD   make PID 1 close it; needs CAP_SYS_PTRACE
//   await      say "awaiting", and wait for SIGUSR1 in sigtimedwait
//   linger     answer the next SIGTERM with "stopping" instead of exiting
//
// With the argument "member" it is a process of a fake container. It then has a
// second thread, and ends with its input. These commands are for that:
//
//   zombies N CODE  leave N children that have exited with CODE
//   sleepers N      start N children that live on
//   killed          leave a child that SIGKILL ended
//   reap N          wait for the N oldest of those that are dead
//   wait            block a thread in wait4 for a live child
//   overfork        fork, and expect the pids limit to refuse
//   name HEX        take a name, which later children inherit
//   child           start another member; "nested" does so in a new PID namespace
//   tell COMMAND    pass a command to that member
//   behead          end the main thread, and live on without obeying
//
// SIGTERM ends it with status 42. It is written in C so that a fork is cheap,
// which leaves the reaper as the larger part of what is measured.
#define _GNU_SOURCE
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// These are in signals.c.
int treat_signals(const char *mode);
void *idle(void *unused);

static volatile sig_atomic_t lingering;
static long long began;

static long long now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static long must(long result, const char *what) {
	if (result < 0) {
		perror(what);
		_exit(1);
	}
	return result;
}

static void on_term(int sig) {
	(void)sig;
	if (!lingering)
		_exit(42);
	lingering = 0;
	must(write(1, "stopping\n", 9), "write");
}

// spawn runs fn in a child that shares our memory, and returns when it ends.
static pid_t spawn(int (*fn)(void *), int depth) {
	static _Alignas(16) char stacks[2][1 << 16];
	pid_t pid;
	while ((pid = clone(fn, stacks[depth] + sizeof stacks[0], CLONE_VM | CLONE_VFORK | SIGCHLD, NULL)) < 0 && errno == EAGAIN)
		usleep(100); // at the pids limit, until the reaper catches up
	return must(pid, "clone");
}

static volatile pid_t youngest;
static volatile long brood;

static int leaf(void *unused) { return (void)unused, 0; }

static int abandon(void *unused) {
	(void)unused;
	for (long i = 0; i < brood; i++)
		youngest = spawn(leaf, 1);
	if (brood > 1)
		began = now();
	return 0;
}

// A reaper takes its children oldest first, so the youngest goes last.
static void orphans(long parents, long each) {
	brood = each;
	for (long i = 0; i < parents; i++)
		must(waitpid(spawn(abandon, 0), NULL, 0), "waitpid");
	while (getpid() != 1 && kill(youngest, 0) == 0)
		usleep(50);
}

static int abandon_once(void *unused) {
	static _Alignas(16) char stack[1 << 16];
	return clone(leaf, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, unused) < 0;
}

static void drip(long n, long microseconds) {
	static _Alignas(16) char stack[1 << 16];
	if (must(fork(), "fork") > 0)
		return;
	long refused = 0;
	for (long i = 1; i <= n; i++) {
		int status = 1;
		pid_t pid = clone(abandon_once, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL);
		if (pid > 0)
			must(waitpid(pid, &status, 0), "waitpid");
		refused += status != 0;
		if (refused > 0 && (i == n || i * microseconds % 1000000 == 0)) {
			printf("second %ld: %ld refused\n", (i * microseconds + 999999) / 1000000, refused);
			refused = 0;
		}
		long long next = began + i * microseconds * 1000;
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){next / 1000000000, next % 1000000000}, NULL);
	}
	puts("dripped");
	_exit(0);
}

static void switch_contexts(long n) {
	cpu_set_t all, one;
	int there[2], back[2];
	char token = 0;
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	must(sched_getaffinity(0, sizeof all, &all) | sched_setaffinity(0, sizeof one, &one) | pipe(there) | pipe(back), "set up");
	pid_t partner = must(fork(), "fork");
	for (long i = 0; i < n / 2; i++)
		if (partner)
			must(write(there[1], &token, 1), "write"), must(read(back[0], &token, 1), "read");
		else
			must(read(there[0], &token, 1), "read"), must(write(back[1], &token, 1), "write");
	if (!partner)
		_exit(0);
	must(waitpid(partner, NULL, 0) | sched_setaffinity(0, sizeof all, &all), "clean up");
	close(there[0]), close(there[1]), close(back[0]), close(back[1]);
}

static void bomb(void) {
	int full[2];
	must(pipe(full), "pipe");
	if (must(fork(), "fork") == 0) {
		must(nice(10), "nice");
		// The first never exits; the others make room for their children.
		for (long tries = -1; tries != 0; tries--) {
			pid_t pid = fork();
			if (pid == 0)
				tries = 20;
			if (pid < 0 && full[1] >= 0)
				must(write(full[1], "!", 1), "write"), full[1] = -1;
			usleep(50000);
		}
		_exit(0);
	}
	char mark;
	must(read(full[0], &mark, 1), "read");
}

// pester leaves a child at one of PID 1's descriptors for good.
static void pester(const char *how, long fd) {
	char path[32];
	snprintf(path, sizeof path, "/proc/1/fd/%ld", fd);
	int stealing = !strcmp(how, "steal");
	int channel = must(open(path, stealing ? O_RDONLY : O_WRONLY), path);
	if (must(fork(), "fork") == 0) {
		static struct { uint64_t total; int32_t pid; uint16_t status, mark; char name[16]; } block[128];
		for (uint64_t total = 0;;) {
			for (size_t i = 0; i < sizeof block; i++)
				((char *)block)[i] = !strcmp(how, "winch") ? SIGWINCH : random();
			for (size_t i = 0; !strcmp(how, "forge") && i < 128; i++)
				block[i].total = total += 1000, block[i].pid = 2, block[i].mark = 0xfe01, block[i].name[15] = 0;
			must(stealing ? read(channel, block, sizeof block) : write(channel, block, sizeof block), how);
		}
	}
	close(channel);
}

// close_in_init turns the next system call of PID 1 into close(fd).
static void close_in_init(long fd) {
	struct user_regs_struct regs;
	struct iovec all = {&regs, sizeof regs};
	must(ptrace(PTRACE_SEIZE, 1, 0, PTRACE_O_TRACESYSGOOD), "seize");
	must(ptrace(PTRACE_INTERRUPT, 1, 0, 0), "interrupt");
	must(waitpid(1, NULL, __WALL), "waitpid");
	must(ptrace(PTRACE_SYSCALL, 1, 0, 0), "step");
	must(waitpid(1, NULL, __WALL), "waitpid");
	must(ptrace(PTRACE_GETREGSET, 1, NT_PRSTATUS, &all), "read registers");
#ifdef __x86_64__
	regs.orig_rax = SYS_close, regs.rdi = fd;
#else
	int number = SYS_close;
	must(ptrace(PTRACE_SETREGSET, 1, NT_ARM_SYSTEM_CALL, &(struct iovec){&number, sizeof number}), "set the call");
	regs.regs[0] = fd;
#endif
	must(ptrace(PTRACE_SETREGSET, 1, NT_PRSTATUS, &all), "write registers");
	must(ptrace(PTRACE_DETACH, 1, 0, 0), "detach");
	char path[32], target[64];
	snprintf(path, sizeof path, "/proc/1/fd/%ld", fd);
	while (readlink(path, target, sizeof target) > 0)
		usleep(1000);
}

static void await(void) {
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	sigprocmask(SIG_BLOCK, &set, NULL);
	puts("awaiting");
	must(sigwaitinfo(&set, NULL), "sigwaitinfo");
}

// start makes a child that exits with code, or sleeps if that is negative.
static pid_t start(int code) {
	if ((youngest = fork()) == 0 && code >= 0)
		_exit(code);
	if (youngest == 0)
		prctl(PR_SET_PDEATHSIG, SIGKILL), idle(NULL);
	return youngest;
}

static pid_t dead[1 << 16], *oldest = dead, *next_dead = dead;

static void await_death(pid_t pid) { must(waitid(P_PID, *next_dead++ = pid, &(siginfo_t){0}, WEXITED | WNOWAIT), "waitid"); }

static void *await_child(void *pid) { return waitpid((intptr_t)pid, NULL, 0), NULL; }

static void take_name(const char *hex) {
	unsigned char name[16] = {0};
	for (int i = 0; i < 15 && sscanf(hex + 2 * i, "%2hhx", name + i) == 1; i++) {
	}
	must(prctl(PR_SET_NAME, name), "prctl");
}

static int orders[2], answers[2];

static void await_answer(void) {
	for (char last = 0; last != '\n';)
		must(read(answers[0], &last, 1) - 1, "the other member");
}

static void start_member(long flags) {
	must(pipe2(orders, O_CLOEXEC) | pipe2(answers, O_CLOEXEC), "pipe");
	if (must(syscall(SYS_clone, flags | SIGCHLD, 0, 0, 0, 0), "clone") == 0)
		must(dup2(orders[0], 0) | dup2(answers[1], 1), "dup2"), must(execl("/proc/self/exe", "loadgen", "member", NULL), "exec");
	close(orders[0]), close(answers[1]);
	await_answer();
}

int main(int argc, char **argv) {
	pthread_t thread;
	int member = argc > 1 && !strcmp(argv[1], "member");
	if (member)
		must(-pthread_create(&thread, NULL, idle, NULL), "pthread_create");
	else if (argc > 1)
		return treat_signals(argv[1]);
	sigaction(SIGTERM, &(struct sigaction){.sa_handler = on_term, .sa_flags = SA_RESTART}, NULL);
	setlinebuf(stdout);
	puts("ready");
	char line[64], verb[16];
	while (fgets(line, sizeof line, stdin)) {
		long n = 0, code = 0;
		line[strcspn(line, "\n")] = 0;
		if (sscanf(line, "%15s %ld %ld", verb, &n, &code) < 1)
			continue;
		began = now();
		if (!strcmp(verb, "orphans"))
			orphans(n, 1);
		else if (!strcmp(verb, "burst"))
			orphans(1, n);
		else if (!strcmp(verb, "leak"))
			while (n-- > 0)
				spawn(leaf, 0);
		else if (!strcmp(verb, "drip"))
			drip(n, code);
		else if (!strcmp(verb, "switch"))
			switch_contexts(n);
		else if (!strcmp(verb, "bomb"))
			bomb();
		else if (!strcmp(verb, "junk") || !strcmp(verb, "forge") || !strcmp(verb, "winch") || !strcmp(verb, "steal"))
			pester(verb, n);
		else if (!strcmp(verb, "close"))
			close_in_init(n);
		else if (!strcmp(verb, "await"))
			await();
		else if (!strcmp(verb, "linger"))
			lingering = 1;
		else if (!strcmp(verb, "zombies"))
			while (n-- > 0)
				await_death(must(start(code), "fork"));
		else if (!strcmp(verb, "sleepers"))
			while (n-- > 0)
				must(start(-1), "fork");
		else if (!strcmp(verb, "killed"))
			must(kill(must(start(-1), "fork"), SIGKILL), "kill"), await_death(youngest);
		else if (!strcmp(verb, "reap"))
			while (n-- > 0 && oldest < next_dead)
				must(waitpid(*oldest++, NULL, 0), "waitpid");
		else if (!strcmp(verb, "wait"))
			must(-pthread_create(&thread, NULL, await_child, (void *)must(start(-1), "fork")), "pthread_create");
		else if (!strcmp(verb, "overfork"))
			must(start(0) < 0 && errno == EAGAIN ? 0 : -1, "the fork was not refused");
		else if (!strcmp(verb, "name"))
			take_name(line + strlen("name "));
		else if (!strcmp(verb, "child") || !strcmp(verb, "nested"))
			start_member(strcmp(verb, "nested") ? 0 : CLONE_NEWPID);
		else if (!strcmp(verb, "tell"))
			dprintf(orders[1], "%s\n", line + strlen("tell ")), await_answer();
		else if (strcmp(verb, "ping") && strcmp(verb, "behead"))
			errno = EINVAL, must(-1, verb);
		printf("done %s: %lld %d\n", line, now() - began, youngest);
		if (!strcmp(verb, "behead"))
			syscall(SYS_exit, 0);
	}
	if (!member)
		idle(NULL);
}
