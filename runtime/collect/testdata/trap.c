// A parent that computes, and whose seccomp filter turns getppid into a SIGSYS,
// as a sandbox does to emulate a call. The filter is slow, so that a stop often
// comes between the call and its signal.
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LOAD_WORD = 0x20, JUMP_EQUAL = 0x15, DIVIDE = 0x34, RETURN = 6, ALLOW = 0x7fff0000, TRAP = 0x30000, LENGTH = 4000 };
static struct { uint16_t code; uint8_t yes, no; uint32_t k; } code[LENGTH] = {
	{LOAD_WORD, 0, 0, 0}, {JUMP_EQUAL, 1, 0, SYS_getppid}, {RETURN, 0, 0, ALLOW}, [LENGTH - 1] = {RETURN, 0, 0, TRAP},
};
static volatile int trapped;

static void on_trap(int sig) { trapped = sig; }

int main(int argc, char **argv) {
	for (int n = atoi(argv[argc - 1]); n > 0; n--)
		if (fork() == 0) _exit(7);
	for (int i = 3; i < LENGTH - 1; i++)
		code[i].code = DIVIDE, code[i].k = 3;
	struct { unsigned short length; void *code; } program = {LENGTH, code};
	for (int n = 0; n < 7; n++)
		if (prctl(PR_SET_SECCOMP, 2, &program)) return 1;
	signal(SIGSYS, on_trap);
	if (write(1, "ready\n", 6) != 6) return 1;
	do {
		for (volatile int i = 0; i < 300000; i++) {}
		trapped = 0;
		syscall(SYS_getppid);
	} while (trapped);
	return write(1, "BAD lost SIGSYS\n", 16);
}
